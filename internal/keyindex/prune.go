package keyindex

import (
	"context"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// Prune removes those of the ids that have neither an envelope nor a lease.
//
// On a cluster no script can check a key and change the index at once, which allows this race:
//
//  1. Prune finds a key missing.
//  2. A load takes its lease, and finds it in the index.
//  3. Prune removes it, and no change would reach the value that the load stores.
//
// So Prune first lists the id as doomed. Step 2 takes it off that list, and step 3
// removes only the ids that are still on it.
func (x *Index) Prune(ctx context.Context, ids []string) error {
	if x.state.State().Index == "" {
		return nil
	}
	for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
		token := redisconn.NewToken()
		if err := x.doom(ctx, token, chunk); err != nil {
			return err
		}
		missing, err := x.entries.Missing(ctx, chunk)
		if err != nil {
			return err
		}
		if err := x.removeDoomed(ctx, token, missing); err != nil {
			return err
		}
	}
	return nil
}

func (x *Index) doom(ctx context.Context, token string, ids []string) error {
	args := []any{token}
	for _, id := range ids {
		args = append(args, members(id)[0])
	}
	return x.conn.Run(ctx, x.script("doom").Once([]string{x.doomedKey}, args...))
}

func (x *Index) removeDoomed(ctx context.Context, token string, ids []string) error {
	args := []any{token}
	for _, id := range ids {
		own := members(id)
		args = append(args, len(own))
		for _, member := range own {
			args = append(args, member)
		}
	}
	return x.conn.Run(ctx, x.script("remove").Once([]string{x.key, x.doomedKey}, args...))
}

// PruneAll prunes every id. It sleeps as long as each page took, to leave Redis to others.
func (x *Index) PruneAll(ctx context.Context) error {
	for from := "[0/"; ; {
		began := time.Now()
		page, _, err := x.read(ctx, redisconn.MaxItems, from, "(0/\xff")
		if len(page) == 0 {
			return err
		}
		ids := make([]string, len(page))
		for i, member := range page {
			ids[i] = idOf(member)
		}
		if ids, err = x.entries.Missing(ctx, ids); err == nil {
			err = x.Prune(ctx, ids)
		}
		if err != nil {
			return err
		}
		from = "(" + page[len(page)-1]
		background.Sleep(ctx, time.Since(began))
	}
}
