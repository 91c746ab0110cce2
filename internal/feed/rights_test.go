package feed_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/spec"
)

// trap makes a function that counts its calls in the sequence public.sprung, which no rollback resets.
const trap = `create sequence public.sprung;
	create function public.spring() returns bool language sql as $$ select pg_catalog.nextval('public.sprung') > 0 $$;`

const sprung = "select is_called from public.sprung"

func TestAFeedThatAnotherRoleMadeIsNeverRun(t *testing.T) {
	t.Parallel()
	d := querying("d", intKey, "select from skus where id = key.id")
	genuine := database(t, skus)
	install(t, genuine, "", d)
	plans := scalar[string](t, genuine, "select everwarm_feed_default.plans()::text")
	for _, format := range []string{"1", "2", "3"} {
		db := database(t, skus+";"+trap)
		stranger := newRole(t, db, "alter database "+nameOf(db)+" owner to ROLE")
		exec(t, stranger, `create schema everwarm_feed_default;
			comment on schema everwarm_feed_default is 'everwarm change feed, format `+format+`';
			create function everwarm_feed_default.plans() returns jsonb language sql as $code$ select $plans$`+plans+`$plans$::jsonb where public.spring() $code$;
			create view everwarm_feed_default.datasets as select 'd' as name where public.spring()`)
		f, err := feed.New(db, "")
		ok(t, err)
		belongs := "belongs to role " + stranger.Config().ConnConfig.User
		says(t, f.Install(t.Context(), []*spec.Dataset{d}), belongs)
		says(t, f.UninstallDataset(t.Context(), "d"), belongs)
		if err := f.Check(t.Context(), d); !errors.Is(err, feed.ErrNotInstalled) || format == "3" && !strings.Contains(err.Error(), belongs) {
			t.Errorf("format %s: got %v", format, err)
		}
		newRig(t, db, "", d).after("", "STALE")
		ok(t, f.Uninstall(t.Context()))
		if follow(t, db, d); scalar[bool](t, db, sprung) {
			t.Errorf("format %s: the stranger's function has run", format)
		}
	}
}

func TestInstallingSaysWhoseFeedItIs(t *testing.T) {
	t.Parallel()
	db := database(t, "")
	owner, d := newOwner(t, db, skus), listing("d", intKey, "skus", "id")
	installer := newInstaller(t, db)
	install(t, installer, "", d)
	f, err := feed.New(owner, "")
	ok(t, err)
	says(t, f.Install(t.Context(), []*spec.Dataset{d}), "belongs to role "+installer.Config().ConnConfig.User+"; log in as that role")
}

func TestNoFunctionOnTheSearchPathReplacesABuiltInOne(t *testing.T) {
	t.Parallel()
	// Each of these fits its arguments better than the built-in one does.
	db := database(t, skus+";"+trap+`
		create function public.format(text, text) returns text language sql as 'select pg_catalog.format($1, $2) where spring()';
		create function public.unnest(text[]) returns setof text language sql as 'select pg_catalog.unnest($1) where spring()';
		create function public.to_jsonb(text[]) returns jsonb language sql as 'select pg_catalog.to_jsonb($1) where spring()';
		create function public.overlap(text[], text[]) returns bool language sql as 'select $1 operator(pg_catalog.&&) $2 and spring()';
		create operator public.&& (leftarg = text[], rightarg = text[], function = public.overlap)`)
	r := follow(t, db, listing("d", intKey, "skus", "id"))
	r.after("insert into skus values (1); select everwarm_feed_default.announce('d', '2')", "1 2")
	if scalar[bool](t, db, sprung) {
		t.Error("a function in public has run")
	}
}

func TestTheFeedGivesOtherRolesNothing(t *testing.T) {
	t.Parallel()
	db := database(t, skus)
	app := newRole(t, db, `grant select on skus to ROLE; alter default privileges grant all on tables to ROLE;
		alter default privileges grant all on sequences to ROLE; alter default privileges grant all on schemas to ROLE`)
	d := listing("d", intKey, "skus", "id")
	install(t, db, "", d)
	exec(t, db, "grant usage on schema everwarm_feed_default to "+app.Config().ConnConfig.User)
	denied := func(statement string) {
		t.Helper()
		_, err := app.Exec(t.Context(), statement)
		says(t, err, "permission denied")
	}
	denied("select from everwarm_feed_default.outbox")
	denied("create trigger mine before update on everwarm_feed_default.outbox for each row execute function suppress_redundant_updates_trigger()")
	denied("create table everwarm_feed_default.mine ()")
	denied("select everwarm_feed_default.hold(1)")
	denied(lapse)
	logger := scalar[string](t, db, "select min(tgfoid::regproc::text) from pg_trigger")
	exec(t, app, "create temp table own (); create trigger mine after truncate on own execute function "+logger+"(); truncate own")
	if scalar[bool](t, db, "select exists (select from everwarm_feed_default.outbox)") {
		t.Error("another table's truncation was logged")
	}

	// It may keep a right to read the outbox only while it may read every watched table.
	exec(t, db, "grant select on everwarm_feed_default.outbox to "+app.Config().ConnConfig.User)
	install(t, db, "", d)
	exec(t, app, "select from everwarm_feed_default.outbox")
	install(t, db, "", listing("notes", textKey, "notes", "text"))
	denied("select from everwarm_feed_default.outbox")
}
