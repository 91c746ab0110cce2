package load

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// leftovers holds the ids whose markers will expire. A load leaves more in Redis than an envelope: its
// id in the index of keys, and a ranking's board. The process that loaded an id removes those once the
// envelope has gone, so that their removal keeps pace with any scan. What it misses is left to the indexer and the sweeper.
type leftovers struct {
	account memory.Account

	mu  sync.Mutex
	due map[int64][]string // by the second after which they have expired
}

// describeLeftovers tells a result what its flights replace, and whom to tell of those that will leave Redis.
func (l *Loader) describeLeftovers(result *store.Loaded, flights []*flight.Flight) {
	result.Ranking, result.Leaving, result.Replaced = l.Dataset.Boards != nil, l.forget, make([]envelope.Time, len(flights))
	for i, f := range flights {
		result.Replaced[i] = f.Notes.Seen
	}
}

// forget removes in the background, after a wait, the leftovers of the ids that then have neither an envelope nor a lease.
func (l *Loader) forget(ids []string, wait time.Duration) {
	if l.Dataset.Boards == nil && l.State.State().Index == "" {
		return
	}
	if tasks := l.Conn.Tasks; wait == 0 {
		tasks.Go(func() {
			l.Reporter.Warn(tasks.Context(), "could not remove what is left of keys that have gone", l.removeLeftovers(tasks.Context(), ids))
		})
		return
	}
	left, second := &l.leftovers, time.Now().Add(wait).Unix()+1
	if left.account.Take(weightOf(ids)) != nil {
		return
	}
	left.mu.Lock()
	defer left.mu.Unlock()
	if left.due == nil {
		left.due = map[int64][]string{}
	}
	if left.due[second] == nil {
		time.AfterFunc(time.Until(time.Unix(second, 0)), func() { l.forget(left.take(second), 0) })
	}
	left.due[second] = append(left.due[second], ids...)
}

func (left *leftovers) take(second int64) []string {
	left.mu.Lock()
	defer left.mu.Unlock()
	ids := left.due[second]
	delete(left.due, second)
	left.account.Give(weightOf(ids))
	return ids
}

func weightOf(ids []string) (bytes int) {
	const header = 32 // with its share of a slice that has grown
	for _, id := range ids {
		bytes += header + len(id)
	}
	return bytes
}

func (l *Loader) removeLeftovers(ctx context.Context, ids []string) error {
	for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
		gone, err := l.Entries.Missing(ctx, chunk)
		if err == nil && l.Dataset.Boards != nil {
			err = l.Boards.Tidy(ctx, gone, true)
		}
		if err = errors.Join(err, l.Index.Prune(ctx, gone)); err != nil {
			return err
		}
	}
	return nil
}
