package queue

import (
	"fmt"
	"log/slog"
	"strings"
)

// cancelComplaint starts what Asynq logs about the subscription from asynqRedis.Subscribe.
const cancelComplaint = "cannot subscribe to cancelation channel"

// asynqLog sends Asynq's errors to slog, except those that asynqRedis causes on purpose.
type asynqLog struct{ log *slog.Logger }

func (l asynqLog) Debug(...any)      {}
func (l asynqLog) Info(...any)       {}
func (l asynqLog) Warn(...any)       {}
func (l asynqLog) Fatal(args ...any) { l.Error(args...) }

func (l asynqLog) Error(args ...any) {
	message := fmt.Sprint(args...)
	if !strings.HasPrefix(message, cancelComplaint) && !strings.Contains(message, errUnlisted.Error()) {
		l.log.Warn("the job queue failed", "error", message)
	}
}
