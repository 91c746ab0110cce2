package lineage

import (
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// behavior is what a built-in function depends on besides its arguments.
type behavior struct {
	known bool     // if not, it may read anything
	clock bool     // it reads the clock, or is random
	uses  []string // Objects
}

// builtIns holds the built-in functions that are not immutable, and are known to read nothing that goes unnoticed.
type builtIns []struct {
	names *regexp.Regexp
	behavior
}

func knownBuiltIns() builtIns {
	names := func(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(` + pattern + `)$`) }
	return builtIns{
		// These depend on the time zone and on how values print, which every load fixes.
		{names(`date|time|timestamp|timestamptz|timezone|make_timestamptz|date_(add|subtract|part|trunc)|extract|overlaps|in_range|generate_series|` +
			`(date|timestamp|timestamptz)_(eq|ne|lt|le|gt|ge|cmp)_(date|timestamp|timestamptz)|timestamptz_(pl|mi)_interval|interval_pl_timestamptz|` +
			`(date|time|timetz|timestamp|timestamptz|interval|enum|xml)_(in|out)|jsonb_path_\w+_tz`), behavior{known: true}},
		// These read or print values of any type. Each type in a query is checked by itself.
		{names(`concat|concat_ws|format|anytextcat|textanycat|quote_literal|quote_nullable|array_to_string|(array|row)_to_json|to_jsonb?|` +
			`jsonb?_(build_array|build_object|(object_)?agg\w*|(populate|to)_record(set|_valid)?)|enum_(first|last|range)`), behavior{known: true}},
		// These depend on nothing that can change while the server runs.
		{names(`convert|convert_from|convert_to|length|current_database|getdatabaseencoding|version`), behavior{known: true}},
		{names(`xml|xml_is_well_formed`), behavior{known: true, uses: []string{setting("xmloption")}}},
		{names(`to_char|to_date|to_timestamp|to_number|money|numeric|cash_(in|out)`),
			behavior{known: true, uses: []string{setting("lc_monetary"), setting("lc_numeric"), setting("lc_time")}}},
		{names(`reg(config|dictionary)(in|out)|ts_(parse|token_type)`), behavior{known: true, uses: []string{anyTextSearch}}},
		{names(`(jsonb?_)?to_tsvector|(plain|phrase|websearch_)?to_tsquery|ts_(headline|match_tq|match_tt|debug)|get_current_ts_config`),
			behavior{known: true, uses: []string{anyTextSearch, setting("default_text_search_config")}}},
		{names(`current_user|session_user|getpgusername`), behavior{known: true, uses: []string{currentRole}}},
		{names(`now|(transaction|statement|clock)_timestamp|timeofday|age|timetz|pg_sleep(_for|_until)?|` +
			`random|random_normal|gen_random_uuid|uuidv[47]|array_(sample|shuffle)`), behavior{known: true, clock: true}},
	}
}

func (b builtIns) behaviorOf(f *function) behavior {
	if f.Immutable {
		// Postgres calls these immutable, though they read the catalog.
		return behavior{known: !slices.Contains([]string{"pg_partition_root", "satisfies_hash_partition", "pg_indexam_progress_phasename"}, f.Name)}
	}
	countsTransactions := slices.Contains(f.ArgumentTypes, pgtype.XIDOID)
	for _, group := range b {
		if group.names.MatchString(f.Name) && !countsTransactions {
			return group.behavior
		}
	}
	return behavior{}
}

// knownNodes matches the kinds of node whose meaning is known. Those of expressions got the ending EXPR in Postgres 15.
func knownNodes() *regexp.Regexp {
	return regexp.MustCompile(`^(|QUERY|RTE|RANGETBL(ENTRY|REF|FUNCTION)|RTEPERMISSIONINFO|ALIAS|FROM|JOIN|TARGETENTRY|COMMONTABLE|SETOPERATIONSTMT|` +
		`(SORTGROUP|WINDOW|ROWMARK|TABLESAMPLE|CTESEARCH|CTECYCLE)CLAUSE|GROUPINGSET|GROUPINGFUNC|AGGREF|WINDOWFUNC|TABLEFUNC|SUBLINK|` +
		`VAR|CONST|PARAM|FUNC|NAMEDARG|OP|DISTINCT|NULLIF|SCALARARRAYOP|BOOL|NULLTEST|BOOLEANTEST|CASE|CASEWHEN|WHEN|CASETEST|COALESCE|MINMAX|` +
		`ARRAY|ROW|ROWCOMPARE|SUBSCRIPTINGREF|FIELDSELECT|RELABELTYPE|COERCEVIAIO|ARRAYCOERCE|CONVERTROWTYPE|COERCETODOMAIN|COLLATE|` +
		`SQLVALUEFUNCTION|XML|JSON(|FORMAT|RETURNING|VALUE|CONSTRUCTOR|ISPREDICATE|BEHAVIOR|TABLE(PATH|PATHSCAN|SIBLINGJOIN)))(EXPR)?$`)
}
