package feed

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABudgetAllowsABurstAndThenItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newBudget(0.25, 10*time.Millisecond), time.Now()
		var worked time.Duration
		for time.Since(began) < 10*time.Second {
			if worked < 10*time.Millisecond && b.debt() > 0 {
				t.Fatalf("it had to rest after %v", worked)
			}
			<-time.After(b.debt() + time.Millisecond)
			b.spend(time.Millisecond)
			worked += time.Millisecond
		}
		if worked < 2500*time.Millisecond || worked > 2520*time.Millisecond {
			t.Errorf("it worked for %v of 10s", worked)
		}
	})
}
