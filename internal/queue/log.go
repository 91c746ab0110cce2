package queue

import (
	"fmt"
	"log/slog"
	"strings"
)

// cancelComplaint starts what Asynq logs about the subscription from workerRedis.Subscribe.
const cancelComplaint = "cannot subscribe to cancelation channel"

// asynqLog sends Asynq's errors to slog.
type asynqLog struct{ log *slog.Logger }

func (l asynqLog) Debug(...any)      {}
func (l asynqLog) Info(...any)       {}
func (l asynqLog) Warn(...any)       {}
func (l asynqLog) Fatal(args ...any) { l.Error(args...) }

func (l asynqLog) Error(args ...any) {
	if message := fmt.Sprint(args...); !strings.HasPrefix(message, cancelComplaint) {
		l.log.Warn("the job queue failed", "error", message)
	}
}
