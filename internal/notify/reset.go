package notify

import "context"

// resetMessage has no body. No process knows it, so each takes it to be about any key.
const resetMessage = "r"

// ResetAll is Reset for every process.
func (t *Topic) ResetAll(ctx context.Context) error {
	t.Reset()
	conn := t.bus.conn
	return conn.Run(ctx, conn.Publish(t.Channel, t.Channel, resetMessage))
}
