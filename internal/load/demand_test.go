package load

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWritesAreHeavyOnlyWhileTheyOutrunTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d demand
		// write changes so many keys ten times a second, and returns for how long those writes were light.
		write := func(keys int, length time.Duration) (light time.Duration) {
			const pause = 100 * time.Millisecond
			for range length / pause {
				if d.changed(keys, 0.05) {
					light += pause
				}
				time.Sleep(pause)
			}
			return light
		}
		d.reloaded(10, 10*time.Millisecond) // So the budget covers 50 keys a second.
		if light := write(4, time.Minute); light != time.Minute {
			t.Errorf("40 keys a second were light for only %v", light)
		}
		if d.changed(10_000, 0.05); write(4, time.Minute) != time.Minute {
			t.Error("one large change has made the writes heavy")
		}
		if light := write(10, time.Minute); light > heavyBacklog+time.Second {
			t.Errorf("100 keys a second were light for %v", light)
		}
		time.Sleep(heavyBacklog)
		if light := write(1, time.Minute); light != time.Minute {
			t.Errorf("after a rest, 10 keys a second were light for only %v", light)
		}
	})
}
