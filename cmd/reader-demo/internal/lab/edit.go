package lab

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/internal/background"
)

// renameWait is how long the demo looks for a new name. Cache-aside may take a whole TTL.
const renameWait = 4 * time.Second

// editRow renames a category, and times how long each side takes to show that on all its products.
func (l *Lab) editRow(ctx context.Context) (Result, error) {
	category := 1 + rand.IntN(database.Categories)
	ids, err := l.Database.ProductsIn(ctx, category)
	if err != nil {
		return Result{}, err
	}
	if err := preload(ctx, l.Shop.ScenarioSKUs, l.Aside.ScenarioSKUs, ids...); err != nil {
		return Result{}, err
	}
	name, err := l.Database.RenameCategory(ctx, category)
	if err != nil {
		return Result{}, err
	}
	committed := time.Now()

	took := Comparison{Unit: "ms until all products show it"}
	var watching sync.WaitGroup
	watching.Go(func() {
		took.Everwarm = awaitChange(ctx, committed, ids, func(ctx context.Context, id int64) (bool, error) {
			sku, err := l.Shop.ScenarioSKUs.Get(ctx, id)
			return sku.Category == name, err
		})
	})
	took.Aside = awaitChange(ctx, committed, ids, func(ctx context.Context, id int64) (bool, error) {
		entry, err := l.Aside.ScenarioSKUs.Get(ctx, id)
		return len(entry.Rows) == 1 && entry.Rows[0].Category == name, err
	})
	watching.Wait()

	summary := sprintf("One row became “%s”, which %d cached products show through a join.", name, len(ids))
	if took.Everwarm.LowerBound || took.Aside.LowerBound {
		summary += sprintf(" The demo stopped looking after %s.", formatDuration(renameWait))
	}
	return Result{Comparisons: []Comparison{took}, Summary: summary}, ctx.Err()
}

// awaitChange reads each id until it has changed. The score is the milliseconds from the
// commit until all have, or a lower bound if a read that began after renameWait did not show it.
func awaitChange(ctx context.Context, committed time.Time, ids []int64, changed func(context.Context, int64) (bool, error)) (score Score) {
	for len(ids) > 0 {
		late := time.Since(committed) >= renameWait
		readCtx, cancel := context.WithTimeout(ctx, readTimeout)
		ok, err := changed(readCtx, ids[0])
		cancel()
		if score.Reads++; err != nil {
			score.FailedReads++
		}
		if ok && err == nil {
			ids = ids[1:]
		} else if late || !background.Sleep(ctx, pollPeriod) {
			score.Value, score.LowerBound = renameWait.Milliseconds(), true
			return score
		}
	}
	score.Value = time.Since(committed).Milliseconds()
	return score
}
