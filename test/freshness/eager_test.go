package freshness_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
)

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func TestALightWriteIsReloadedWithNoRead(t *testing.T) {
	onEach(t, 300, func(_ *testing.T, s *shop) {
		s.start()
		s.preload(s.remote(), span(1, 300))
		s.table.Exec("update TABLE set price = 50")
		for _, id := range span(1, 300) {
			s.until("an eager reload", func() bool { return s.table.Loads(id) == 2 })
		}
	})
}

func TestEagerReloadsKeepToTheBudgetAndBeginWithKeysThatWereRead(t *testing.T) {
	const keys, cost = 200, 10 * time.Millisecond
	s := newShop(t, sandbox.Single, keys)
	s.guard.MaxEager, s.def.MaxLag = 0.005, time.Hour // The burst is 100 ms.
	s.start()
	s.preload(s.remote(), span(1, keys))
	must(t, s.data.Entries.Touch(t.Context(), []string{"77"}))
	var mu sync.Mutex
	var reloaded []int64
	s.table.Before(func(_ context.Context, ids []int64) error {
		mu.Lock()
		defer mu.Unlock()
		reloaded = append(reloaded, ids...)
		time.Sleep(time.Duration(len(ids)) * cost)
		return nil
	})
	// The loader has yet to learn what an id costs now.
	must(t, s.remote().RefreshAndWait(t.Context(), 1, 2, 3, 4))
	mu.Lock()
	reloaded = nil
	mu.Unlock()

	began := time.Now()
	accrued := func() time.Duration { return time.Since(began) / 200 }
	for price := range int64(10) {
		s.table.Exec("update TABLE set price = $1", price)
		s.awaitFeed()
	}
	s.until("the budget to be spent", func() bool {
		room, err := s.data.Process.Guard.EagerRoom(t.Context(), "sku")
		backlog, _ := s.data.Process.Jobs.Backlog(t.Context(), "sku", queue.Background)
		return err == nil && room <= accrued() && backlog.Waiting+backlog.Running == 0
	})
	mu.Lock()
	defer mu.Unlock()
	if allowed := 2*100*time.Millisecond + accrued(); time.Duration(len(reloaded))*cost > allowed {
		t.Errorf("%d reloads of %v each, where about half of %v is allowed", len(reloaded), cost, allowed)
	}
	if !slices.Contains(reloaded, 77) {
		t.Errorf("the key that was read last is not among %v", reloaded)
	}
}

func TestAPinnedKeyIsReloadedWhateverTheBudget(t *testing.T) {
	s := newShop(t, sandbox.Single, 2)
	s.def.Hot.IDs = []int64{1}
	s.start()
	s.spendBudget()
	r := s.remote()
	s.preload(r, span(1, 2))
	s.until("the pinned key to be fresh", func() bool { return s.standing(1).Fresh() })
	loads := s.table.Loads(1)
	s.table.Exec("update TABLE set price = 50")
	s.until("its reload", func() bool { return s.table.Loads(1) > loads })
	s.awaitLate(2)
	testbed.Equal(t, "the other key's loads", s.table.Loads(2), 1)
}

func TestAReadAsksForAnEagerReloadOfAKeyThatWasMarkedWithItsDataset(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.def.MaxLag = 24 * time.Hour
	s.start()
	r := s.remote()
	s.read(r, 1)
	s.table.Exec("alter table TABLE alter price type bigint using 50")
	s.until("the new value", func() bool { return s.read(r, 1).Value.Price == 50 })
}
