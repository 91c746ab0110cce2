package guard_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// gate tries places in a fleet that has room for 8 queries, and 4 of each dataset.
type gate struct {
	*testbed.Process
	t *testing.T
}

func newGate(t *testing.T) gate {
	f := servers.Fleet(t)
	return gate{f.ProcessOn(sandboxtest.Client(t, f.Redis), engine.Config{Guard: dataset.Guard{MaxConcurrent: 8}}), t}
}

// take asks for n places in one round trip, and returns those that are admitted.
func (g gate) take(name string, class guard.Class, n int) []*guard.Place {
	g.t.Helper()
	places, steps := make([]*guard.Place, n), make([]*redisconn.Step, n)
	for i := range places {
		places[i] = g.Guard.Place(&spec.Dataset{Def: spec.Def{Name: name}}, class)
		steps[i] = places[i].AdmitStep()
	}
	must(g.t, g.Conn.Run(g.t.Context(), steps...))
	for i, place := range places {
		place.Admitted(steps[i])
	}
	return slices.DeleteFunc(places, func(p *guard.Place) bool { return !p.Held() })
}

func TestEachClassGetsItsShareOfADatasetsPlaces(t *testing.T) {
	t.Parallel()
	for class, want := range map[guard.Class]int{guard.Nested: 10, guard.Urgent: 4, guard.Bulk: 3, guard.Slow: 2, guard.Background: 3} {
		t.Run(fmt.Sprint(class), func(t *testing.T) {
			testbed.Equal(t, "the places", len(newGate(t).take("sku", class, 10)), want)
		})
	}
}

func TestBusyDatasetsLeaveRoomForOthers(t *testing.T) {
	g := newGate(t)
	var got []int
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		got = append(got, len(g.take(name, guard.Urgent, 10)))
	}
	testbed.Equal(t, "each dataset's places", got, []int{4, 2, 1, 1, 0})
}

func TestAPlaceThatIsGivenUpGoesToAQueryThatWaits(t *testing.T) {
	g := newGate(t)
	held, waiting := g.take("sku", guard.Urgent, 4), g.Guard.Place(&spec.Dataset{Def: spec.Def{Name: "sku"}}, guard.Urgent)
	if err := waiting.Await(t.Context(), time.Millisecond); !errors.Is(err, guard.ErrBusy) || !waiting.Waited() {
		t.Fatalf("with every place taken, got %v", err)
	}
	held[0].Vacate()
	must(t, waiting.Await(t.Context(), 0))
}

func TestWithoutRedisOneBatchRunsAtATimeAndFiveASecond(t *testing.T) {
	conn := servers.Fleet(t).Process().Conn
	synctest.Test(t, func(t *testing.T) {
		g, began := guard.New(conn, dataset.Guard{}), time.Now()
		enter := func(class guard.Class) func() {
			leave, err := g.EnterOffline(t.Context(), class)
			must(t, err)
			return leave
		}
		leave := enter(guard.Urgent)
		for range 5 {
			enter(guard.Nested)()
		}
		testbed.Equal(t, "the time for six queries", time.Since(began), time.Second)

		time.AfterFunc(time.Minute, leave)
		enter(guard.Urgent)
		testbed.Equal(t, "the second batch's start", time.Since(began), time.Second+time.Minute)
	})
}
