package store

import (
	"context"
	"iter"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Missing returns the ids that have neither an envelope nor a lease.
func (e *Entries) Missing(ctx context.Context, ids []string) (missing []string, err error) {
	replies, err := e.conn.Eval(ctx, e.withLeases(e.store.exists, ids))
	for i, reply := range replies {
		if reply == "" {
			missing = append(missing, ids[i])
		}
	}
	return missing, err
}

// ScanWhere yields the ids that match a pattern, and were cached or being
// loaded when it began, in pages that are not empty. An id may come twice.
//
// It scans for leases first, and then for envelopes. One scan for both could
// pass an envelope's place just before its load ends, and the lease's just after.
func (e *Entries) ScanWhere(ctx context.Context, shape cachekey.Shape, where cachekey.Pattern) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for _, keyOf := range []func(string) string{e.LeaseKey, e.Key} {
			before, after, _ := strings.Cut(keyOf("\x00"), "\x00")
			for keys, err := range e.conn.Scan(ctx, keyOf(where.Glob(len(shape)))) {
				var ids []string
				for _, key := range keys {
					if id := key[len(before) : len(key)-len(after)]; where.Matches(id) && shape.IsID(id) {
						ids = append(ids, id)
					}
				}
				if (len(ids) > 0 || err != nil) && (!yield(ids, err) || err != nil) {
					return
				}
			}
		}
	}
}
