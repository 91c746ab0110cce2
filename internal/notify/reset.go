package notify

import "context"

// resetMessage has no body. It needs no case in Topic.receive, which resets after any
// message that it does not know.
const resetMessage = "r"

// ResetAll tells every process that any key may have changed.
func (t *Topic) ResetAll(ctx context.Context) error {
	t.Reset()
	conn := t.bus.conn
	return conn.Run(ctx, conn.Publish(t.Channel, t.Channel, resetMessage))
}
