package queue

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/jobs"
)

// Job is a job that a worker has taken.
type Job struct {
	jobs.Refresh
	Priority    Priority
	RetriesLeft int
	// Err says why the job is malformed. If it is set, Refresh is empty.
	Err error
}

// Handler runs a job. An error retries the job, or drops it if no retry is left.
type Handler func(ctx context.Context, job Job) error

// Server runs the jobs of some datasets.
type Server struct {
	rdb       redis.UniversalClient
	prefix    string
	log       *slog.Logger
	tasks     *background.Group
	idleTime  time.Duration           // the least time that a worker outlives its work
	queues    map[string]*servedQueue // by name
	heldBytes atomic.Int64            // what the running jobs take
	paused    atomic.Pointer[func(dataset string) bool]
}

// Serve starts to run the jobs of each dataset with its handler. It does not
// wait for Redis, outlasts outages, and does not own rdb.
func Serve(rdb redis.UniversalClient, prefix string, handlers map[string]Handler, log *slog.Logger) *Server {
	return serve(rdb, prefix, handlers, log, workerIdleTime)
}

func serve(rdb redis.UniversalClient, prefix string, handlers map[string]Handler, log *slog.Logger, idleTime time.Duration) *Server {
	s := &Server{rdb: rdb, prefix: prefix, log: log, tasks: background.NewGroup(), idleTime: idleTime, queues: map[string]*servedQueue{}}
	for dataset, handler := range handlers {
		for _, priority := range Priorities() {
			name := queueName(prefix, dataset, priority)
			s.queues[name] = &servedQueue{server: s, name: name, keys: watchedKeys(name), dataset: dataset, priority: priority, handler: handler}
		}
	}
	s.watch()
	return s
}

// PauseWhile leaves a dataset's jobs to other servers for as long as paused reports true for it.
func (s *Server) PauseWhile(paused func(dataset string) bool) { s.paused.Store(&paused) }

// Idle reports whether both of a dataset's queues were last seen with no job
// waiting, running, delayed or retained. It does not call Redis.
func (s *Server) Idle(dataset string) bool {
	for _, priority := range Priorities() {
		q := s.queues[queueName(s.prefix, dataset, priority)]
		if q == nil || !q.empty.Load() {
			return false
		}
	}
	return true
}

// Drain stops taking jobs, and waits for those that are running. After 20
// seconds it puts them back in their queues.
func (s *Server) Drain() { s.tasks.Close() }
