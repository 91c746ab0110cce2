package load

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/store"
)

const (
	// requestLife is how long a process keeps a request that has not been repeated.
	requestLife = 3 * flight.PollPeriod

	// EveryReader and everyRefresher stand in a request for a refresher's name.
	EveryReader    = "readers"
	everyRefresher = ""

	// bulkField is no id, since it holds a colon.
	bulkField = ":bulk"
)

// A request asks another process to load ids. A reader that waits sends one over pub/sub,
// and repeats it at each poll. That is quicker than a job, and it lapses by itself once
// the reader has gone.
//
// Its fields are separated by NUL, which no id holds: who should act; the number of queries
// that wait for it, and their names, innermost last; bulkField if it is bulk work; and the ids,
// each of which may start with store.Forced.
type request struct {
	to, parent string
	bulk       bool
	ids        []string
}

func (r request) String() string {
	fields := []string{r.to, "0"}
	if r.parent != "" {
		fields = []string{r.to, "1", r.parent}
	}
	if r.bulk {
		fields = append(fields, bulkField)
	}
	return strings.Join(append(fields, r.ids...), "\x00")
}

// parseRequest returns a request with no ids for a message that is malformed.
func parseRequest(message string) request {
	fields := strings.Split(message, "\x00")
	if len(fields) < 3 {
		return request{}
	}
	n, err := strconv.Atoi(fields[1])
	if err != nil || n < 0 || n > len(fields)-3 {
		return request{}
	}
	r := request{to: fields[0], bulk: fields[2+n] == bulkField, ids: fields[2+n:]}
	if r.bulk {
		r.ids = r.ids[1:]
	}
	if n > 0 {
		r.parent = fields[1+n]
	}
	return r
}

func (l *Loader) requestChannel() string {
	return l.Conn.Channel(l.Conn.DatasetKey(l.Dataset.Name, "requests"))
}

func (l *Loader) send(ctx context.Context, r request) error {
	if len(r.ids) == 0 {
		return nil
	}
	return l.Conn.Run(ctx, l.Conn.Publish(l.Entries.Key(r.ids[0]), l.requestChannel(), r.String()))
}

// AskReaders asks the readers that have the current definition to refresh ids. It is for
// an outdated reader in a fleet that has no refresher.
func (l *Loader) AskReaders(ctx context.Context, ids []string) error {
	return l.send(ctx, request{to: EveryReader, ids: ids})
}

// ServeRequests makes this process load for the readers that ask it by name. A refresher
// gives its own name, and also answers those that ask every refresher. A reader gives EveryReader.
func (l *Loader) ServeRequests(bus *notify.Bus, name string) *notify.Subscription {
	l.serving.Store(name != EveryReader)
	return bus.Subscribe(l.requestChannel(), func(message string) {
		if to, _, _ := strings.Cut(message, "\x00"); to != name && (to != everyRefresher || name == EveryReader) {
			return
		}
		r := parseRequest(message)
		caller := flight.Caller{Class: guard.Urgent, Parent: r.parent, Deadline: time.Now().Add(requestLife)}
		switch {
		case r.to == EveryReader:
			caller = flight.Caller{Class: guard.Background}
		case r.parent != "":
			caller.Class = guard.Nested
		case r.bulk:
			caller.Class = guard.Bulk
		}
		l.submit(caller, slices.DeleteFunc(r.ids, func(id string) bool { return !l.Dataset.Key.IsID(strings.TrimPrefix(id, store.Forced)) }))
	}, nil)
}
