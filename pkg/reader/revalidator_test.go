package reader

import (
	"maps"
	"slices"
	"testing"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
)

func TestOnlyANewerVersionDropsATaskThatItMakesNeedless(t *testing.T) {
	v := &revalidator{queued: memory.NewIDMap[task](memory.NewPool(1 << 20))}
	for id, t := range map[string]task{
		"reloaded": {obsoleteAfter: 5}, "echoed": {obsoleteAfter: 5}, "released": {obsoleteAfter: 5}, "needed anyway": {},
	} {
		v.queued.Put(id, t)
	}
	v.hear([]notify.Announcement{
		{Kind: notify.Extended, ID: "reloaded", Version: 6},
		{Kind: notify.Superseded, ID: "echoed", Version: 5},
		{Kind: notify.Released, ID: "released"},
		{Kind: notify.Extended, ID: "needed anyway", Version: 6},
	})
	if left, want := slices.Sorted(maps.Keys(v.queued.Drain())), []string{"echoed", "needed anyway", "released"}; !slices.Equal(left, want) {
		t.Errorf("the tasks left are %q, want %q", left, want)
	}
}
