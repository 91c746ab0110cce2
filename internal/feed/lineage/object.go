package lineage

// An object is something other than a relation that a query's result depends on. It is named by a
// word for its kind and then its name, so that "OBJECT has changed" makes sense to a user.
// The feed's definitions.sql and stamps.sql say what counts as a change to each kind.
const (
	anyFunction   = "some function"
	anyCast       = "some cast" // between built-in types
	anyTextSearch = "some text search configuration"
	currentRole   = "this role"
)

// A function or operator stands also for those on the search_path that have its name and take built-in types,
// since a new one may take over a call. A type stands also for the functions, operators and casts that take it.
func functionsNamed(name string) string { return "function " + name }
func operatorsNamed(name string) string { return "operator " + name }
func typesNamed(name string) string     { return "type " + name }

func collationNamed(name string) string { return "collation " + name }
func setting(name string) string        { return "setting " + name }
func roleNamed(name string) string      { return "role " + name }
func ownerOf(view string) string        { return "owner of " + view }

// PinSearchPath is a select list after which a transaction finds only built-in functions and operators, so that a query
// of the catalog runs nothing that another role wrote. It keeps the user's path in two settings, and may be repeated.
const PinSearchPath = `case when coalesce(pg_catalog.current_setting('everwarm.schemas', true), '') operator(pg_catalog.=) '' then array[
		pg_catalog.set_config('everwarm.search_path', pg_catalog.current_setting('search_path'), true),
		pg_catalog.set_config('everwarm.schemas', pg_catalog.current_schemas(true)::pg_catalog.text, true)] end,
	pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true)`
