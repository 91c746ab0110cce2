package reader

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
)

func TestOnlyANewerVersionDropsATaskThatItMakesNeedless(t *testing.T) {
	v := &revalidator{queued: map[string]task{
		"reloaded": {obsoleteAfter: 5}, "echoed": {obsoleteAfter: 5}, "released": {obsoleteAfter: 5}, "needed anyway": {},
	}}
	v.hear([]notify.Announcement{
		{Kind: notify.Extended, ID: "reloaded", Version: 6},
		{Kind: notify.Superseded, ID: "echoed", Version: 5},
		{Kind: notify.Released, ID: "released"},
		{Kind: notify.Extended, ID: "needed anyway", Version: 6},
	})
	if left, want := slices.Sorted(maps.Keys(v.queued)), []string{"echoed", "needed anyway", "released"}; !slices.Equal(left, want) {
		t.Errorf("the tasks left are %q, want %q", left, want)
	}
}

func TestOnlyANewerVersionCancelsAReminder(t *testing.T) {
	v := &revalidator{reminders: map[string]*reminder{}}
	for _, id := range []string{"reloaded", "echoed", "released"} {
		v.reminders[id] = &reminder{version: 5, timer: time.NewTimer(time.Hour)}
	}
	v.hear([]notify.Announcement{
		{Kind: notify.Superseded, ID: "reloaded", Version: 6},
		{Kind: notify.Extended, ID: "echoed", Version: 5},
		{Kind: notify.Released, ID: "released"},
	})
	if left, want := slices.Sorted(maps.Keys(v.reminders)), []string{"echoed", "released"}; !slices.Equal(left, want) {
		t.Errorf("the reminders left are %q, want %q", left, want)
	}
}
