package maintenance_test

import (
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestADatasetInTroubleSaysWhyAndStillFollowsItsCommits(t *testing.T) {
	s := onSingle(t, 1)
	s.table.Exec("create table TABLE_links as select 1 as id, 1 as sku")
	def := watchingAll[int64](s, "select price as n from TABLE_links l join TABLE s on s.id = sku where l.id = key.id")
	s.install(def)
	s.serve(def)
	r, state := testbed.For(s.Client(reader.Config{}), testbed.Remote(def)), s.Process().Named(def.Name).State
	awaitNumber(s, r, 1, 100)
	trouble := func() string {
		line, err := state.ReadTrouble(t.Context())
		must(t, err)
		return line
	}

	migration, err := s.table.DB.Begin(t.Context())
	must(t, err)
	defer func() { _ = migration.Rollback(t.Context()) }()
	_, err = migration.Exec(t.Context(), s.table.SQL("lock table TABLE_links"))
	must(t, err)
	price := int64(100)
	s.until("the cause", func() bool {
		price++
		s.table.Set(1, price)
		return strings.HasPrefix(trouble(), "locked: changes to public."+s.table.Name)
	})
	must(t, migration.Rollback(t.Context()))

	s.table.Set(1, 7)
	found, err := r.Get(reader.Latest(t.Context()), 1)
	must(t, err)
	testbed.Equal(t, "the latest value", found.N, 7)
	s.until("the trouble to end", func() bool { return trouble() == "" })
}
