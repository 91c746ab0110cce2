package queue

// These keys list the queues and the servers for Asynq's monitors.
const queueListKey, serverListKey = "asynq:queues", "asynq:servers"

// keyKind is the last part of the name of one of the keys that Asynq keeps for a queue.
type keyKind string

const (
	pending   keyKind = "pending"   // a list of the jobs that are ready, the oldest last
	active    keyKind = "active"    // a list of the jobs that workers have taken
	lease     keyKind = "lease"     // the taken jobs, by when their workers count as dead
	scheduled keyKind = "scheduled" // the delayed jobs, by when they are due
	retry     keyKind = "retry"     // the failed jobs, by when they are due
	completed keyKind = "completed" // the finished jobs that were enqueued with asynq.Retention
	archived  keyKind = "archived"  // the jobs that Asynq has given up on
	processed keyKind = "processed" // a count of the jobs that have run
	failed    keyKind = "failed"    // a count of those that failed
	taskStem  keyKind = "t:"        // with a job's id, the hash that holds the job
)

// of returns the key's name. All keys of a queue are in one Cluster slot.
func (k keyKind) of(queue string) string { return "asynq:{" + queue + "}:" + string(k) }

// NameStarts returns what the keys of all queues under a prefix start with, and what their channels do.
func NameStarts(prefix string) (keys, channels string) {
	return "asynq:{" + prefix + "everwarm:", prefix + "everwarm:"
}
