package command_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func TestVerifyFindsUnannouncedChanges(t *testing.T) {
	s := newSite(t, sku+"    null_ttl: 10m\n    ttl: 10m\n")
	s.serve()
	s.pipe(numbers(1, 1201), "refresh sku -f - --wait").exits(0)
	s.run("verify sku").prints(0, "sku: 1000 same, 0 fresh and different, 0 stale and different, 0 changing, 0 not cached, 0 failed")
	s.run("verify sku --sample 7 --json").prints(0,
		`{"dataset":"sku","same":7,"fresh_different":0,"stale_different":0,"changing":0,"not_cached":0,"differences":[],"failed":0,"failures":[]}`)
	s.run("verify sku 1 5000").exits(0, "1 same", "1 not cached")

	s.exec("update skus set price = 0 where id = 1; delete from skus where id = 2; insert into skus values (1201, 'new', 1)")
	o := s.run("verify sku --all --json").exits(4, `"same":1198,"fresh_different":3,`, "hint")
	reasons := map[string]string{}
	for _, d := range decode[struct{ Differences []struct{ ID, Reason string } }](o).Differences {
		reasons[d.ID] = d.Reason
	}
	if reasons["1"] != "changed" || reasons["2"] != "deleted" || reasons["1201"] != "inserted" {
		t.Errorf("got %v", reasons)
	}

	s.datasets = strings.Replace(s.datasets, "from skus where id = key.id", "from skus where id = key.id and 1 / (key.id - 50) < 2", 1)
	s.pipe(numbers(3, 100), "verify sku -f -").exits(1, "97 same", "failed 50:", "division by zero")
}

func TestVerifyTellsStaleFromFresh(t *testing.T) {
	s := newSite(t, sku+"    ttl: 1ms\n")
	s.serve()
	s.run("refresh sku 1 2 --wait").exits(0)
	s.awaitNoJobs("sku")
	s.exec("update skus set price = 0 where id = 1")
	s.run("verify sku").exits(0, "1 stale", "changed in the database", "1 same, 0 fresh and different, 1 stale and different")
}

func TestVerifyExcusesWhatIsChanging(t *testing.T) {
	s := newSite(t, " {}")
	var ticks atomic.Int64
	s.goDatasets = []dataset.Source{goDataset("moving", func(int64) int64 { return ticks.Add(1) }), goDataset("late", func(int64) int64 { return 1 })}
	s.serve()
	s.run("get moving 1").exits(0)
	s.run("verify moving").exits(0, "0 same, 0 fresh and different, 0 stale and different, 1 changing")

	// The row has changed, and its refresh arrives between the two looks.
	s.run("get late 1").exits(0)
	auditor, looks := s, 0
	auditor.goDatasets = []dataset.Source{goDataset("late", func(int64) int64 {
		if looks++; looks == 2 {
			s.run("refresh late 1 --wait")
		}
		return 2
	})}
	auditor.run("verify late").exits(0, "0 fresh and different, 0 stale and different, 1 changing")
}

func TestVerifyComparesValuesNotBytes(t *testing.T) {
	s := newSite(t, " {}")
	s.goDatasets = []dataset.Source{goDataset("pair", func(int64) codec.Raw { return "\x82\xa1a\x01\xa1b\x02" })}
	s.serve()
	s.run("get pair 1").prints(0, `{"a":1,"b":2}`)
	s.goDatasets = []dataset.Source{goDataset("pair", func(int64) codec.Raw { return "\x82\xa1b\xcd\x00\x02\xa1a\x01" })}
	s.run("verify pair").exits(0, "1 same")
}

func TestVerifyIgnoresOnlyTheOrderThatAQueryLeavesOpen(t *testing.T) {
	var datasets string
	endings := map[string]string{"unordered": "", "ordered": "order by score", "top": "order by score limit 2"}
	for name, ending := range endings {
		datasets += fmt.Sprintf("\n  %s: {key: {id: int}, rows: many, ttl: 10m, query: select name from posts where list = key.id %s}", name, ending)
	}
	s := newSite(t, datasets+"\n")
	s.exec(`create table posts as select list, name, score from generate_series(1, 4) list, (values ('a', 1), ('b', 2), ('c', 2), ('d', 3)) p(name, score)`)
	s.serve()
	for name := range endings {
		s.run("refresh " + name + " 1 2 3 4 --wait").exits(0)
	}
	// An update moves a row to the table's end. In list 1 that only swaps a tie, and list 4 stays as it is.
	s.exec(`update posts set name = name where list = 1 and name = 'b';
		update posts set score = 0 where list = 2 and name = 'b';
		update posts set name = 'e' where list = 3 and name = 'b'`)
	for name, want := range map[string]string{"unordered": "[{3}]", "ordered": "[{2} {3}]", "top": "[{2} {3}]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := s
			s.T = t
			found := decode[struct{ Differences []struct{ ID string } }](s.run("verify " + name + " 1 2 3 4 --json").exits(4))
			if got := fmt.Sprint(found.Differences); got != want {
				t.Errorf("the differences are %s, want %s", got, want)
			}
		})
	}
}
