package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	prefix string
	queues map[string]*servedQueue // by name
	config *workerConfig
	tasks  *background.Group
}

// Serve starts to run the jobs of each dataset with its handler. It does not
// wait for Redis, outlasts outages, and does not own rdb.
func Serve(rdb redis.UniversalClient, prefix string, handlers map[string]Handler, log *slog.Logger) (*Server, error) {
	return serve(rdb, prefix, handlers, log, workerIdleTime)
}

func serve(rdb redis.UniversalClient, prefix string, handlers map[string]Handler, log *slog.Logger, idleTime time.Duration) (*Server, error) {
	if len(handlers) == 0 {
		return nil, errors.New("there is no dataset whose jobs to run")
	}
	s := &Server{prefix: prefix, queues: map[string]*servedQueue{}, tasks: background.NewGroup()}
	config := &workerConfig{rdb: reshardingRedis{rdb}, drop: redis.NewScript(dropSource), log: log, tasks: s.tasks, idleTime: idleTime}
	s.config = config
	for dataset, handler := range handlers {
		if handler == nil {
			return nil, fmt.Errorf("dataset %q has no handler for its jobs", dataset)
		}
		for _, priority := range Priorities() {
			name := queueName(prefix, dataset, priority)
			s.queues[name] = &servedQueue{name: name, dataset: dataset, priority: priority, handler: handler, config: config}
		}
	}
	w := &watcher{rdb: rdb, queues: s.queues, log: log, tasks: s.tasks}
	w.start()
	return s, nil
}

// PauseWhile leaves a dataset's jobs to other servers for as long as paused reports true for it.
func (s *Server) PauseWhile(paused func(dataset string) bool) { s.config.paused.Store(&paused) }

// Idle reports whether both of a dataset's queues were last seen with no job
// waiting, running or delayed. It does not call Redis.
func (s *Server) Idle(dataset string) bool {
	for _, priority := range Priorities() {
		if q := s.queues[queueName(s.prefix, dataset, priority)]; q == nil || !q.idle() {
			return false
		}
	}
	return true
}

// Drain stops taking jobs, and waits for those that are running. After 20
// seconds it puts them back in their queues.
func (s *Server) Drain() { s.tasks.Close() }
