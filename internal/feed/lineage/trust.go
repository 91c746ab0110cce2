package lineage

import (
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5/pgtype"
)

// surroundings describes the view, policy or function that the analysis is visiting.
type surroundings struct {
	user    role // runs the functions
	reader  role // reads the tables, and so is the one whom policies apply to
	dormant bool // this is inside a policy that does not apply
	vouched bool // this is inside a function that its author has marked IMMUTABLE
}

type role struct {
	oid    int // 0 for the current role
	object string
}

// within runs visit in other surroundings.
func (a *analysis) within(inner surroundings, visit func()) {
	outer := a.around
	a.around = inner
	visit()
	a.around = outer
}

// isNew reports whether this is the first time that something is met in the present surroundings.
func (a *analysis) isNew(what ...any) bool {
	key := fmt.Sprint(a.around, what)
	isNew := !a.met[key]
	a.met[key] = true
	return isNew
}

// checkNode notes what a node depends on, apart from its children and the tables that it names.
func (a *analysis) checkNode(n *node) {
	switch kind := n.Kind(); {
	case !a.nodes.MatchString(kind):
		a.noteOpaque(&a.found.OpaqueValues, "an expression of the kind "+kind)
	case kind == "SQLVALUEFUNCTION" && n.Int("type") == pgtype.NameOID:
		a.noteBehavior(behavior{clock: true, uses: []string{currentRole}})
	case kind == "SQLVALUEFUNCTION":
		a.noteBehavior(behavior{clock: true})
	case kind == "XMLEXPR":
		a.noteBehavior(behavior{uses: []string{setting("xmlbinary"), setting("xmloption")}})
	}
	a.checkType(typeOf(n))
	if oid := max(n.Int("funcid"), n.Int("aggfnoid"), n.Int("winfnoid")); oid > 0 {
		add(&a.found.Objects, functionsNamed(a.catalog.function(oid).Qualified))
		a.call(oid, n.List("args"))
	}
	if oid := max(n.Int("collOid"), n.Int("collation")); oid >= firstUserOID {
		add(&a.found.Objects, collationNamed(a.catalog.collation(oid).Name))
	}
	if op := a.catalog.operator(n.Int("opno")); op.Name != "" {
		add(&a.found.Objects, operatorsNamed(op.Name))
		a.call(op.Function, n.List("args"))
	}
	// Sorting, grouping and comparing rows call operators too.
	for _, oid := range append([]*node{n.Field("eqop"), n.Field("sortop")}, n.List("opnos")...) {
		a.call(a.catalog.operator(oid.Number()).Function, nil)
	}
}

// typeOf returns the type of an expression, or -1 if its node does not say.
func typeOf(n *node) int {
	for _, field := range []string{
		"vartype", "consttype", "paramtype", "funcresulttype", "opresulttype", "aggtype", "wintype", "resulttype",
		"casetype", "coalescetype", "minmaxtype", "array_typeid", "row_typeid", "refrestype", "typid",
	} {
		if oid := n.Int(field); oid > 0 {
			return oid
		}
	}
	return -1
}

// checkType notes what the text of a type's values depends on. That of a regclass, for one, is read from the catalog.
func (a *analysis) checkType(oid int) {
	if oid <= 0 {
		return
	}
	t := a.catalog.dataType(oid)
	if oid >= firstUserOID {
		add(&a.found.Objects, typesNamed(t.Name))
	}
	for _, cast := range t.JSONCasts {
		a.call(cast, nil)
	}
	for _, part := range t.Parts {
		a.checkType(part)
	}
	if len(t.Parts) > 0 || t.Category == pseudoType || t.Category == compositeType {
		return
	}
	if b := a.behaviorOf(t.Output); b.known {
		a.noteBehavior(b)
	} else {
		a.noteOpaque(&a.found.OpaqueValues, "the type "+t.Name)
	}
}

// behaviorOf judges a function without a look at its body.
func (a *analysis) behaviorOf(oid int) behavior {
	f := a.catalog.function(oid)
	if f.BuiltIn {
		return a.builtIns.behaviorOf(f)
	}
	return behavior{known: f.Immutable}
}

// call notes what a function reads.
func (a *analysis) call(oid int, args []*node) {
	if oid <= 0 {
		return
	}
	f := a.catalog.function(oid)
	if !f.BuiltIn {
		add(&a.found.Objects, functionsNamed(f.Qualified))
		add(&a.found.Objects, anyFunction)
	}
	switch b := a.behaviorOf(oid); {
	case f.BuiltIn && b.known:
		a.noteBehavior(b)
	case !f.BuiltIn && (b.known || a.around.vouched):
		a.follow(f, args)
	default:
		a.noteOpaque(&a.found.OpaqueFunctions, f.Qualified)
	}
}

// follow visits what a user's function calls and reads, or else takes the function on trust.
func (a *analysis) follow(f *function, args []*node) {
	types, doubts := a.argumentTypes(f, args), a.doubts
	if !a.isNew("function", f.OID, types) {
		if a.unsteady[f.OID] {
			a.doubts++
		}
		return
	}
	a.visit(&scope{}, a.catalog.parse(f.Defaults))
	for _, support := range f.Support {
		a.call(support, nil)
	}
	inner := a.around
	if f.Definer != 0 {
		inner.user = role{f.Definer, roleNamed(f.Owner)}
	}
	inner.reader, inner.vouched = inner.user, true
	if body := a.catalog.body(f, types); body != nil {
		a.within(inner, func() {
			a.checkText(f.Source)
			for _, statement := range body {
				a.visit(&scope{}, statement)
			}
		})
	} else if f.Support == nil && !f.OfExtension && !a.around.dormant {
		add(&a.found.TrustedFunctions, f.Qualified)
	}
	a.unsteady[f.OID] = a.unsteady[f.OID] || a.doubts > doubts
}

// argumentTypes returns the types that a call gives to a function's parameters, as far as they are known.
func (a *analysis) argumentTypes(f *function, args []*node) (types []int) {
	for i, declared := range f.ArgumentTypes {
		if i < len(args) {
			declared = a.passedType(declared, args[i])
		}
		types = append(types, declared)
	}
	return types
}

// passedType returns a parameter's type, or that of its argument if it takes any.
func (a *analysis) passedType(declared int, arg *node) int {
	if a.catalog.dataType(declared).Category == pseudoType && typeOf(arg) > 0 {
		return typeOf(arg)
	}
	return declared
}

// checkText notes what the parsing of some SQL depends on.
func (a *analysis) checkText(sql string) {
	// Postgres turns these literals into constants while it parses.
	if regexp.MustCompile(`(?i)'\s*(now|today|tomorrow|yesterday)\b[^']*'`).MatchString(sql) {
		a.noteBehavior(behavior{clock: true})
	}
	if regexp.MustCompile(`'[^']*\\`).MatchString(sql) {
		add(&a.found.Objects, setting("standard_conforming_strings"))
	}
}

func (a *analysis) noteBehavior(b behavior) {
	for _, object := range b.uses {
		add(&a.found.Objects, object)
	}
	if b.clock {
		a.doubts++
		a.found.ReadsClock = a.found.ReadsClock || !a.around.dormant
	}
}

func (a *analysis) noteOpaque(list *[]string, name string) {
	a.doubts++
	if !a.around.dormant {
		add(list, name)
	}
}

// repeatable reports whether a reverse query gets the same result from a function as the query did.
// A table that the function reads has no link, so any change to it marks every key.
func (a *analysis) repeatable(f *function) bool {
	// These depend only on settings that both queries share.
	zoned := regexp.MustCompile(`^(date|timestamp|timestamptz|date_trunc|date_part|extract|to_char|timezone)$`)
	return f.Strict && a.behaviorOf(f.OID).known && !a.unsteady[f.OID] && (f.Immutable || zoned.MatchString(f.Name))
}

// loggable reports whether a value is the same after a trigger has printed it and a reverse query has read it.
// The trigger runs in the writer's session, where only the settings that every load fixes are fixed too.
func (a *analysis) loggable(t *dataType) bool {
	for _, oid := range []int{t.Input, t.Output} {
		if b := a.behaviorOf(oid); !b.known || b.uses != nil {
			return false
		}
	}
	const interval = "T" // The trigger prints it in another style than a load.
	return len(t.Parts) == 0 && t.Category != interval && !t.OwnCast
}
