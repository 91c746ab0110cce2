package dataset

// Guard limits the queries of every reader and worker that shares a Redis and
// a prefix. Give them all the same limits: each process applies its own.
type Guard struct {
	// MaxConcurrent is the most queries at once. The default is 16.
	MaxConcurrent int
	// MaxRate is the most queries a second. By default there is no limit.
	MaxRate int
}
