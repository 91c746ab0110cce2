package background_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

func TestCloseWaitsForTasksAndGivesThemASecondToCleanUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := background.NewGroup(), time.Now()
		var stopped, cleanedUp time.Duration
		g.Go(func() {
			<-g.Context().Done()
			stopped = time.Since(began)
			<-g.CleanupContext().Done()
			cleanedUp = time.Since(began)
		})
		if g.Close(); stopped != 0 || cleanedUp != time.Second {
			t.Errorf("the task was stopped after %v, and its cleanup after %v", stopped, cleanedUp)
		}
		if g.Go(func() { t.Error("a task ran after Close") }) {
			t.Error("Go accepted a task after Close")
		}
	})
}

func TestEveryRunsAtOnceAndThenEachPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, runs := background.NewGroup(), 0
		g.Every(time.Second, func() { runs++ })
		time.Sleep(2500 * time.Millisecond)
		g.Close()
		if time.Sleep(time.Minute); runs != 3 {
			t.Errorf("it ran %d times, want 3", runs)
		}
	})
}

func TestStoppingAKeepAliveWaitsForItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		renewed := 0
		stop := background.KeepAlive(t.Context(), time.Second, func() {
			time.Sleep(500 * time.Millisecond)
			renewed++
		})
		time.Sleep(1200 * time.Millisecond)
		if stop(); renewed != 1 {
			t.Errorf("%d calls had ended, want 1", renewed)
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !background.Sleep(ctx, time.Second) || background.Sleep(ctx, time.Hour) {
			t.Error("want only the short sleep to finish")
		}
	})
}
