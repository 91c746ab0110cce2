package released

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// These tests read no key, so only the change feed can ask for the loads that they see.

func TestOutboxRowsOfFormat2ReachTheirKeys(t *testing.T) {
	d := newDeployment(t, secondRelease)
	// The tables get their writes, but the rows that those log are drained before Redis is restored.
	d.startPostgres("tables.sql", "feed.sql", "writes.sql")
	d.adoptPostgres("redis.json")
	d.exec(string(d.readFile("outbox.sql"))) // A migration copies such rows as they are.
	before := d.envelopes()
	d.wantState("fresh", "tag:1", "banner:", "visit:0", "note:1")

	d.startRefresher()
	d.awaitEmptyOutbox()

	d.wantOnlyReloaded(before, map[string]string{
		// An update. The dataset price does not read the column that changed in row 2.
		"price:1":   `{"price":"17.50"}`,
		"product:2": `{"name":"cup","category":"Kitchen","stars":null}`,
		// A delete and an insert, each logged once for two datasets.
		"product:3":   `null`,
		"price:3":     `null`,
		"product:404": `{"name":"saucer","category":null,"stars":null}`,
		"price:404":   `{"price":"2.00"}`,
		// An update of a joined table.
		"product:4": `{"name":"spade","category":"Outdoors","stars":null}`,
		"product:5": `{"name":"rake","category":"Outdoors","stars":null}`,
		// Updates for a key of two parts. The second moves a row from one key to another.
		"stock:eu%2Fnorth/1": `[{"units":6}]`,
		"stock:west/1":       `[]`,
		"stock:west/2":       `[{"units":9}]`,
		// An insert that is linked to two parts of three.
		"board:1/2027-01-31/eu%2Fnorth": `{"game":"chess","theme":"rapid","region":"North","best":70}`,
		"board:1/2027-01-31/west":       `{"game":"chess","theme":"rapid","region":"West","best":70}`,
		// Announced keys of one part, of two and of none.
		"product:6":          `{"name":"pan","category":"Kitchen","stars":5}`,
		"stock:eu%2Fnorth/2": `[{"units":8}]`,
		"motto:":             `{"text":"Stay warm"}`,
	})
	d.wantState("fresh", "product:1", "price:2", "stock:west/3", "board:12/2027-01-31/west")
	// A truncate, and one that the first release logged.
	d.wantState("invalidated", "tag:1", "banner:")
	// A bulk write, and a write that the trigger could not read.
	d.wantState("stale", "visit:0", "note:1")
}

func TestTheReleasedIndexFindsKeysByEachPart(t *testing.T) {
	d := newDeployment(t, secondRelease)
	d.startPostgres("tables.sql", "feed.sql")
	d.adoptPostgres("redis.json")
	before := d.envelopes()
	d.startRefresher()

	// One commit leaves no time for a load to add a key to the index. Each write is alone in reaching one of the keys.
	d.exec(`update games set name = 'shogi' where id = 1;
		update days set theme = 'bullet' where day = '2027-01-30';
		update regions set title = 'Nord' where name = 'eu/north'`)
	d.awaitEmptyOutbox()

	board := func(game, theme, region string) string {
		return fmt.Sprintf(`{"game":%q,"theme":%q,"region":%q,"best":null}`, game, theme, region)
	}
	d.wantOnlyReloaded(before, map[string]string{
		"board:1/2027-01-30/eu%2Fnorth":  board("shogi", "bullet", "Nord"),
		"board:1/2027-01-30/west":        board("shogi", "bullet", "West"),
		"board:1/2027-01-31/eu%2Fnorth":  board("shogi", "rapid", "Nord"),
		"board:1/2027-01-31/west":        board("shogi", "rapid", "West"),
		"board:12/2027-01-30/eu%2Fnorth": board("go", "bullet", "Nord"),
		"board:12/2027-01-30/west":       board("go", "bullet", "West"),
		"board:12/2027-01-31/eu%2Fnorth": board("go", "rapid", "Nord"),
	})
	// Starting a new index would have made these stale.
	d.wantState("fresh", "board:12/2027-01-31/west", "board:404/2027-01-31/west", "stock:west/1")
}

// envelopes returns the bytes of every cached key.
func (d *deployment) envelopes() map[string]string {
	d.Helper()
	keys, err := d.rdb.Keys(d.Context(), "*").Result()
	d.must(err)
	found := map[string]string{}
	for _, key := range keys {
		if value := d.rdb.Get(d.Context(), key).Val(); strings.HasPrefix(value, envelopeMagic) {
			found[key] = value
		}
	}
	return found
}

// wantOnlyReloaded waits until some keys have been loaded again with these values,
// and checks that every other key still has the bytes that it had before.
func (d *deployment) wantOnlyReloaded(before, values map[string]string) {
	d.Helper()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		var got inspection
		sandboxtest.Eventually(d.T, key+" to be loaded again", func() bool {
			if d.rdb.Get(d.Context(), key).Val() == before[key] {
				return false
			}
			got = d.inspect(key)
			return got.State == "fresh"
		})
		var value bytes.Buffer
		d.must(json.Compact(&value, got.Entry.Value))
		if value.String() != values[key] {
			d.Errorf("%s: got %s, want %s", key, &value, values[key])
		}
	}
	if len(before) <= len(values) {
		d.Fatalf("only %d keys were restored", len(before))
	}
	after := d.envelopes()
	for key := range before {
		if _, reloaded := values[key]; !reloaded && after[key] != before[key] {
			d.Errorf("%s has changed, though no write affects it", key)
		}
	}
}

func (d *deployment) wantState(want string, keys ...string) {
	d.Helper()
	for _, key := range keys {
		if got := d.inspect(key).State; got != want {
			d.Errorf("%s is %s, want %s", key, got, want)
		}
	}
}
