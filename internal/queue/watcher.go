package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// pollPeriod is how often a Server looks for jobs that nobody announced.
const pollPeriod = 250 * time.Millisecond

// watchedKeys returns the keys that exist only while a queue needs a worker.
func watchedKeys(queue string) []string {
	return []string{pending.of(queue), scheduled.of(queue), retry.of(queue), lease.of(queue), completed.of(queue)}
}

// watch wakes the queues that hold jobs. It listens to their channels on one
// connection, and polls for what that misses. While all are empty, a poll is
// one command; on a Cluster it is one for each queue.
func (s *Server) watch() {
	ctx := s.tasks.Context()
	go s.listen(ctx) // Drain does not wait for it, because subscribing to a frozen Redis cannot be interrupted.
	s.tasks.Every(pollPeriod, func() { s.startPolls(ctx) })
}

func (s *Server) listen(ctx context.Context) {
	byChannel, suffix := map[string]*servedQueue{}, redisconn.ChannelSuffix(s.rdb)
	for name, q := range s.queues {
		byChannel[name+suffix] = q
	}
	pubsub := s.rdb.Subscribe(ctx, slices.Collect(maps.Keys(byChannel))...)
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	for message := range pubsub.Channel() {
		if q := byChannel[message.Channel]; q != nil {
			q.wake()
		}
	}
}

// startPolls polls the queues whose last poll has ended. Each master has a poll
// of its own, so that a dead one delays only its own queues.
func (s *Server) startPolls(ctx context.Context) {
	masters, err := redisconn.Call(ctx, s.masters)
	s.warn(ctx, err)
	byMaster := map[*redis.Client][]*servedQueue{}
	for _, q := range s.queues {
		wasPolling := q.polling.Swap(true)
		if !wasPolling {
			byMaster[masters[q]] = append(byMaster[masters[q]], q)
		}
	}
	for _, queues := range byMaster {
		s.tasks.Go(func() { s.poll(ctx, queues) })
	}
}

// masters returns each queue's master, or nothing if Redis is not a Cluster.
// A queue whose master is known to have failed gets nil, and gives the error.
func (s *Server) masters(ctx context.Context) (masters map[*servedQueue]*redis.Client, failure error) {
	masters = map[*servedQueue]*redis.Client{}
	if cluster, ok := s.rdb.(*redis.ClusterClient); ok {
		for _, q := range s.queues {
			master, err := cluster.MasterForKey(ctx, pending.of(q.name))
			masters[q], failure = master, cmp.Or(failure, err)
		}
	}
	return masters, failure
}

// poll wakes those of a master's queues that hold a job. EXISTS only counts
// keys, so a group of queues that has some is halved and asked about again.
func (s *Server) poll(ctx context.Context, queues []*servedQueue) {
	groups := [][]*servedQueue{queues}
	if _, ok := s.rdb.(*redis.ClusterClient); ok {
		groups = slices.Collect(slices.Chunk(queues, 1)) // A command's keys must share a slot.
	}
	for len(groups) > 0 {
		var halves [][]*servedQueue
		for i, count := range s.countKeys(ctx, groups) {
			switch group := groups[i]; {
			case count.Val() == 0:
				for _, q := range group {
					q.empty.Store(count.Err() == nil)
				}
			case len(group) == 1:
				group[0].wake()
			default:
				halves = append(halves, group[:len(group)/2], group[len(group)/2:])
			}
		}
		groups = halves
	}
	for _, q := range queues {
		q.polling.Store(false)
	}
}

// countKeys asks how many keys each group has, in one round trip. Each reply
// has its own error, so that one slot's refusal does not hide the others' jobs.
func (s *Server) countKeys(ctx context.Context, groups [][]*servedQueue) []*redis.IntCmd {
	pipeline := s.rdb.Pipeline()
	counts := make([]*redis.IntCmd, len(groups))
	for i, group := range groups {
		keys := make([]string, 0, len(group)*len(group[0].keys))
		for _, q := range group {
			keys = append(keys, q.keys...)
		}
		counts[i] = pipeline.Exists(ctx, keys...)
	}
	refusal, err := redisconn.Call(ctx, func(ctx context.Context) (error, error) {
		_, refusal := pipeline.Exec(ctx)
		return refusal, nil
	})
	s.warn(ctx, cmp.Or(err, refusal))
	if err != nil { // The pipeline may still be running, so its replies must not be read.
		return slices.Repeat([]*redis.IntCmd{redis.NewIntResult(0, err)}, len(groups))
	}
	return counts
}

func (s *Server) warn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.log.Warn("could not look for jobs", "error", err)
	}
}
