// Package queue enqueues and runs refresh jobs with Asynq. It holds all that
// depends on Asynq's private keys and scripts; CheckAsynq refuses an Asynq in
// which those differ.
//
// Each dataset has an urgent and a background queue. A queue with work has an
// Asynq server to itself, so that neither a slow dataset, background jobs nor a
// dead master can hold up another queue. An idle queue has no server: the
// queues are watched together, and a server starts when one is needed.
package queue

import "github.com/everwarm/everwarm/jobs"

// Priority picks one of a dataset's two queues.
type Priority string

// The priorities.
const (
	Urgent     Priority = "urgent"     // a reader or a person is waiting
	Background Priority = "background" // stale values, schedules and bulk refreshes
)

// Priorities returns both priorities, the higher first.
func Priorities() [2]Priority { return [2]Priority{Urgent, Background} }

// queueName returns the name of a queue. With redisconn.ChannelSuffix, it also names the channel that wakes its workers.
func queueName(prefix, dataset string, priority Priority) string {
	return jobs.Refresh{Dataset: dataset}.Queue(prefix, string(priority))
}
