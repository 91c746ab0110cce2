package fleet

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// State is what the fleet shared about a dataset at one poll. It must not be changed.
type State struct {
	Generation    envelope.Generation
	InvalidatedAt envelope.Time // the last InvalidateAll; zero if there was none

	Definition Definition  // the current one; empty if none has been given
	Refreshers []Refresher // the live ones that have it
	Outdated   []Refresher // the other live ones

	// KeyKnown says that some refresher, alive or not, has recorded Key and Rows.
	KeyKnown bool
	Key      cachekey.Shape
	Rows     dataset.Rows
	Timeout  time.Duration

	// Ranking says that the dataset's keys are boards. Until RebuildsFrom, their budget for rebuilds is spent.
	Ranking      bool
	RebuildsFrom envelope.Time

	// Whoever loads the dataset renews ServedAt four times in each Retain.
	Retain   time.Duration
	ServedAt envelope.Time

	FilterLabel string        // what a shard must be labelled with; empty without a filter
	CaughtUp    envelope.Time // the filter has the keys of all commits before it; zero without a feed
	filterKept  bool          // as in SetFilterKept

	MaxLag   time.Duration // zero unless refreshers watch the dataset
	Followed envelope.Time // the change feed has marked all commits before it
	Trouble  string        // why the change feed marks the dataset as a whole for now, if it does

	Index     string // names the index of keys that loads must add to; empty without one
	IndexSize int64  // its members when it was last pruned

	Done map[Task]envelope.Time // when each task's last complete run began

	definitions string // those that have been seen
	origin      string // the database that the refreshers load from, quoted; empty if it is unknown

	changes     string // the last marks that commits have made of the whole dataset
	markPending bool   // a mark of the whole dataset waits for its turn

	polledAt  envelope.Time
	foundDead bool          // this poll removed a refresher that died without leaving
	markedFor report.Reason // why this poll marked the dataset, if it did
}

// Refresher is one refresher process, as it has registered in Redis.
type Refresher struct {
	Name    string
	Expires envelope.Time
}

// TrustsFilter reports whether there is a filter that misses no row as of now.
func (s *State) TrustsFilter(now envelope.Time) bool {
	return s.FilterLabel != "" && (s.CaughtUp == 0 || now.Sub(s.CaughtUp).Abs() < notify.RecheckAfter)
}

// PickRefresher returns the name of a random refresher. It returns "" if there is
// none, or if the one that it picks had missed a heartbeat at the poll.
func (s *State) PickRefresher() string {
	if len(s.Refreshers) > 0 {
		if r := s.Refreshers[rand.N(len(s.Refreshers))]; r.Expires.Sub(s.polledAt) > LeaseLife-3*Heartbeat/2 {
			return r.Name
		}
	}
	return ""
}

// parseState reads one result of poll.lua.
func parseState(reply string) *State {
	lines := strings.Split(reply, "\n")
	s := &State{polledAt: envelope.Time(redisconn.ParseInt(lines[0])), foundDead: lines[1] != "0", Done: map[Task]envelope.Time{}}
	definitions := map[string]string{} // by refresher
	for fields := lines[3:]; len(fields) >= 2; fields = fields[2:] {
		if name, ok := strings.CutPrefix(fields[0], "refresher:"); ok {
			definitions[name] = fields[1]
		} else {
			s.set(fields[0], fields[1])
		}
	}
	for live := strings.Fields(lines[2]); len(live) >= 2; live = live[2:] {
		r, definition := Refresher{live[0], envelope.Time(redisconn.ParseInt(live[1]))}, Definition(definitions[live[0]])
		if definition == s.Definition {
			s.Refreshers = append(s.Refreshers, r)
		} else {
			s.Outdated = append(s.Outdated, r)
		}
	}
	return s
}

func (s *State) set(field, value string) {
	n := redisconn.ParseInt(value) // zero for the fields that hold text
	switch field {
	case "key":
		s.KeyKnown = json.Unmarshal([]byte(value), &s.Key) == nil
	case "definition":
		s.Definition = Definition(value)
	case "definitions":
		s.definitions = value
	case "origin":
		s.origin = value
	case "index":
		s.Index = value
	case "filter_stamp":
		s.FilterLabel = value
	case "filter_kept":
		s.filterKept = value == "true"
	case "generation":
		s.Generation.Current = uint32(n)
	case "stale":
		s.Generation.Stale = uint32(n)
	case "invalidated":
		s.InvalidatedAt = envelope.Time(n)
	case "rows":
		s.Rows = dataset.Rows(n)
	case "ranking":
		s.Ranking = value == "true"
	case "rebuilds_from":
		s.RebuildsFrom = envelope.Time(n)
	case "timeout":
		s.Timeout = time.Duration(n) * time.Microsecond
	case "retain":
		s.Retain = time.Duration(n) * time.Microsecond
	case "served":
		s.ServedAt = envelope.Time(n)
	case "index_size":
		s.IndexSize = n
	case "max_lag":
		s.MaxLag = time.Duration(n) * time.Microsecond
	case "followed":
		s.Followed = envelope.Time(n)
	case "trouble":
		s.Trouble = value
	case "marked_for":
		s.markedFor = report.Reason(value)
	case "changes":
		s.changes = value
	case "mark_pending":
		s.markPending = n != 0
	case "caught_up":
		s.CaughtUp = envelope.Time(n)
	case string(Schedule), string(Sweep), string(Filter), string(Evict), string(Index):
		s.Done[Task(field)] = envelope.Time(n)
	}
}
