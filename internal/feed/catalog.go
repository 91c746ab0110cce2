package feed

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// catalog holds the state of some relations and other objects by name, and of the server under "".
type catalog map[string]catalogEntry

type catalogEntry struct {
	state string
	stamp string // a digest of state
	whole bool   // its triggers see every write
}

// queueCatalog returns a catalog that the batch fills, in one query, with all that the plans depend on. It needs ownSettings.
func (f *Feed) queueCatalog(b *pgx.Batch, plans ...*plan) catalog {
	triggerOf, objects := map[string]string{}, []string{}
	for _, p := range plans {
		for _, name := range p.Relations {
			triggerOf[name] = ""
			if t := p.Triggers[name]; t != nil {
				triggerOf[name] = t.Name
			}
		}
		objects = append(objects, p.Objects...)
	}
	var relations, triggers []string
	for name, trigger := range triggerOf {
		relations, triggers = append(relations, name), append(triggers, trigger)
	}
	found := catalog{}
	b.Queue(withIncludes("stamps"), relations, triggers, union(objects), f.schema+".outbox").Query(func(rows pgx.Rows) error {
		var name string
		var entry catalogEntry
		_, err := pgx.ForEachRow(rows, []any{&name, &entry.state, &entry.whole}, func() error {
			entry.stamp = digest(entry.state)
			found[name] = entry
			return nil
		})
		return err
	})
	return found
}

// serverStart returns when the server was started, as Postgres prints it.
func (c catalog) serverStart() string {
	start, _, _ := strings.Cut(c[""].state, " ")
	return start
}

// stamp changes whenever the triggers may have missed something that changes the plan's dataset.
func (c catalog) stamp(p *plan) string {
	stamps := []string{p.Definition, c[""].stamp}
	for _, name := range p.Relations {
		stamps = append(stamps, c[name].stamp, fmt.Sprint(c[name].whole))
	}
	for _, name := range p.Objects {
		stamps = append(stamps, c[name].stamp)
	}
	return digest(stamps...)
}
