package store

import (
	"context"
	"iter"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Remove deletes each Redis key that holds an envelope with the given header,
// or any envelope where that is empty. So a key that has been loaded, marked or
// touched meanwhile stays. It returns how many it deleted.
func (s *Store) Remove(ctx context.Context, keys, headers []string) (int, error) {
	replies, err := s.conn.Eval(ctx, &redisconn.Step{Script: s.remove, Keys: keys, Args: headers})
	return len(strings.Join(replies, "")), err
}

// Discard removes a damaged envelope, unless it has been replaced.
func (e *Entries) Discard(ctx context.Context, id, raw string) error {
	_, err := e.store.Remove(ctx, []string{e.Key(id)}, []string{raw[:min(len(raw), envelope.HeaderSize)]})
	return err
}

// Scan yields the ids that have a Redis key under the dataset's name, ours or
// not, in pages that may be empty. An id may come twice.
func (e *Entries) Scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for keys, err := range e.conn.Scan(ctx, e.keyPrefix+"*") {
			var ids []string
			for _, key := range keys {
				if id, n, ok := cachekey.CutCopy(key[len(e.keyPrefix):]); ok && n == 0 {
					ids = append(ids, id)
				}
			}
			if !yield(ids, err) {
				return
			}
		}
	}
}
