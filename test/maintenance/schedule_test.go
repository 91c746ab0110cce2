package maintenance_test

import (
	"errors"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestThreeWorkersRunEachTickOnceThoughOneDies(t *testing.T) {
	onEach(t, 20, func(t *testing.T, s *shop) {
		s.def.Schedule, s.def.TTL = "@every 1s", time.Hour
		began := time.Now()
		kill := s.startFreezable()
		s.start()
		s.start()
		s.until("three ticks", func() bool { return s.table.Loads(20) >= 3 })
		kill()
		loads := s.table.Loads(20)
		s.until("three more ticks", func() bool { return s.table.Loads(20) >= loads+3 })

		scans, loads := int(s.scans.Load()), s.table.Loads(20)
		// The dead worker's last tick, or its last job, may be done again.
		if most := int(time.Now().Unix()-began.Unix()) + 2; scans > most || loads > most {
			t.Errorf("%d scans and %d loads of a key, want at most %d", scans, loads, most)
		}
	}, sandbox.Sentinel)
}

func TestAScheduleWarmsEveryKeyAtFirstStartOnly(t *testing.T) {
	onEach(t, 1200, func(t *testing.T, s *shop) {
		s.def.Schedule, s.def.TTL = "0 0 29 2 *", time.Hour
		w := s.start()
		s.until("every key", func() bool { return len(s.Keys("sku:*")) == 1200 })
		s.awaitDone(fleet.Schedule)
		w.Stop()
		s.start()
		r := s.reader()
		if e, err := r.Lookup(t.Context(), 1200); err != nil || e.Source != reader.FromRedis || e.Stale {
			t.Errorf("the first read gave %+v, %v", e, err)
		}
		time.Sleep(1500 * time.Millisecond) // long enough for a needless run
		if scans, loads := s.scans.Load(), s.table.Loads(1200); scans != 1 || loads != 1 {
			t.Errorf("%d scans and %d loads of a key, want one of each", scans, loads)
		}
	})
}

func TestATickThatFailsIsDoneAgain(t *testing.T) {
	s := onSingle(t, 5)
	s.def.Schedule = "0 0 29 2 *"
	s.afterScan.Store(new(func() error { return errors.New("broken scan") }))
	s.start()
	s.until("the failure to be logged", func() bool { return s.Log.Has("broken scan") })
	s.afterScan.Store(nil)
	s.until("every key", func() bool { return len(s.Keys("sku:*")) == 5 })
}

func TestATickWhoseWorkerDiesIsDoneByAnother(t *testing.T) {
	s := onSingle(t, 5)
	s.def.Schedule = "0 0 29 2 *"
	awaitScan, _ := s.holdScan(1)
	kill := s.startFreezable()
	awaitScan()
	kill()
	s.start()
	s.until("every key", func() bool { return len(s.Keys("sku:*")) == 5 })
}
