package dataset

// Observer receives what a reader or worker measures; pkg/metrics implements
// it for Prometheus. Its methods are called concurrently and must not block.
type Observer interface {
	// Count adds n occurrences of an event.
	Count(dataset string, event Event, n int)
	// Observe records one value of a measure.
	Observe(dataset string, measure Measure, value float64)
}

// MarkObserver is an Observer that also counts why values turn stale or invalid.
type MarkObserver interface {
	Observer
	// CountMarks adds n marks. For the reasons "key" and "key by hand" they are marks of keys, and
	// for any other, of the whole dataset. The table is the one that was written, and may be empty.
	CountMarks(dataset, table, reason string, n int)
}

// Event is something that is counted.
type Event uint8

// Every read counts as exactly one of the first six events. Reads are reported
// in bulk, several times a second.
const (
	ReadLocal    Event = iota // answered by the local cache
	ReadRedis                 // answered by Redis
	ReadLoad                  // answered by a load that it waited for
	ReadFilter                // rejected by the Bloom filter
	ReadFallback              // answered by Fallback
	ReadFailed                // ended in an error other than ErrNotFound

	ReadShed    // could not get a load in time, and got the old value, Fallback or ErrUnavailable
	QueryDone   // a call of the loader succeeded
	QueryFailed // a call of the loader failed
	KeyLoaded   // a key was loaded
	KeyFailed   // a key could not be loaded
	KeySwept    // an unread key was removed from Redis
	JobDropped  // a malformed job was dropped
	KeyEvicted  // a key was removed because Redis was nearly full
)

// Measure is something that has a value.
type Measure uint8

// The first two measures are samples of a distribution. The others are gauges.
const (
	AgeServed Measure = iota // seconds since the load, for a sample of the reads
	QueryTime                // seconds that one call of the loader took

	BacklogJobs // jobs that wait in the dataset's queues
	BacklogAge  // seconds that the oldest of them has waited
	FeedLag     // seconds since the change feed was last caught up
	FilterInUse // 1 if the Bloom filter is whole and trusted, else 0
	Refreshers  // live refreshers that serve the dataset
	HotKeys     // keys that are hot
	BreakerOpen // 1 while the circuit breaker is open, else 0
	RedisUp     // 1 while Redis answers, else 0
	RedisMemory // the share of maxmemory that the fullest master uses; 0 without a limit
)
