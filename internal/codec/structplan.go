package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
)

// field is a field of a struct, or of a struct that is embedded in it.
type field struct {
	member
	via      []member // the embedded pointers that lead to the field
	name     string   // in Go
	key      string   // stored, as msgpack
	optional bool
	stored   string // its name in a payload
	exact    bool   // no other spelling of that name fills it
	column   string // its name in a db or gorm tag, if any
	depth    int    // how many embedded structs lie around it
}

// at returns the field's address in a struct. A nil embedded pointer on the way
// is filled if create is set, and otherwise makes the result nil.
func (f *field) at(base unsafe.Pointer, create bool) unsafe.Pointer {
	for _, hop := range f.via {
		next := (*unsafe.Pointer)(unsafe.Add(base, hop.offset))
		if *next == nil {
			if !create {
				return nil
			}
			*next = hop.plan.elem.alloc()
		}
		base = *next
	}
	return unsafe.Add(base, f.offset)
}

// structure plans a struct by its fields.
func (pl *planner) structure(p *plan) error {
	p.kind = kindStruct
	if err := pl.addFields(p, []reflect.Type{p.typ}, field{}); err != nil {
		return err
	}
	p.flat = len(p.members) == 0
	p.dropShadowed()
	return p.indexNames()
}

// addFields adds the fields of the last struct in chain to p. The chain leads from
// p through embedded structs, and outer gives the position of the last one.
func (pl *planner) addFields(p *plan, chain []reflect.Type, outer field) error {
	t := chain[len(chain)-1]
	if isOpaque(t) {
		return fmt.Errorf("%s has neither exported fields nor marshalling methods", t)
	}
	for sf := range t.Fields() {
		if holdsNoData(t, sf) {
			continue
		}
		name, stored := FieldName(sf)
		_, exact := exactName(sf)
		column, selected := columnName(sf)
		f := field{
			member: member{offset: outer.offset + sf.Offset}, via: outer.via, name: sf.Name, stored: name, exact: exact, column: column,
			optional: outer.optional || !selected || sf.Tag.Get("everwarm") == "optional", depth: len(chain) - 1,
		}
		if !stored || !isExposed(sf) {
			f.plan = unstoredPlan(sf.Type)
			p.unstored = append(p.unstored, f)
			// UnmarshalJSON may fill the field, and then Clone has to copy it.
			if memory := memoryPlan(sf.Type, nil); p.fromJSON && memory != nil && f.depth == 0 {
				p.addMember(memory, sf.Offset)
			}
		} else if err := pl.addField(p, chain, sf, f); err != nil {
			return errorAt("."+sf.Name, err)
		}
	}
	return nil
}

// addField adds a stored field to p, or the fields of an embedded struct.
func (pl *planner) addField(p *plan, chain []reflect.Type, sf reflect.StructField, f field) (err error) {
	if isOneof(sf) {
		f.plan, err = pl.oneof(chain[len(chain)-1], sf.Type)
		f.optional = true
	} else {
		f.plan, err = pl.plan(sf.Type)
	}
	if err != nil {
		return err
	}
	if f.depth == 0 {
		p.addMember(f.plan, sf.Offset)
	}
	switch embedded := pointee(sf.Type); {
	case !sf.Anonymous || f.stored != sf.Name || !isPlainStruct(embedded):
		key, err := msgpack.Marshal(f.stored)
		f.key = string(key)
		p.fields = append(p.fields, f)
		return err
	case slices.Contains(chain, embedded):
		return errors.New("the struct embeds itself")
	default:
		if sf.Type != embedded {
			f.via, f.offset = append(slices.Clip(f.via), f.member), 0
		}
		return pl.addFields(p, append(chain, embedded), f)
	}
}

func unstoredPlan(t reflect.Type) *plan { return &plan{kind: kindUnstored, typ: t, size: t.Size()} }

// dropShadowed applies Go's rule that a field hides the embedded fields of its name.
func (p *plan) dropShadowed() {
	var kept []field
	for _, f := range p.fields {
		hides := func(other field) bool { return other.depth < f.depth && Fold(other.stored) == Fold(f.stored) }
		if slices.ContainsFunc(p.fields, hides) {
			f.plan = unstoredPlan(f.plan.typ)
			p.unstored = append(p.unstored, f)
		} else {
			kept = append(kept, f)
		}
	}
	p.fields = kept
}

// indexNames fills byExact, byName and byColumn, and refuses a name that could mean two fields.
func (p *plan) indexNames() error {
	p.byExact, p.byName, p.byColumn = map[string]*field{}, map[string]*field{}, map[string]*field{}
	clash := func(f *field, name string, other *field) error {
		return errorAt("."+f.name, fmt.Errorf(`its name %q also matches the field %s; rename one with a msgpack tag, or tag it msgpack:"-"`, name, other.name))
	}
	for i := range p.fields {
		f := &p.fields[i]
		index, name := p.byName, Fold(f.stored)
		if f.exact {
			index, name = p.byExact, f.stored
		}
		if other := cmp.Or(index[name], p.storedAs(f.stored, i)); other != nil {
			return clash(f, f.stored, other)
		}
		index[name] = f
	}
	for i := range p.fields {
		f := &p.fields[i]
		if f.column == "" {
			continue
		}
		if other := p.byName[Fold(f.column)]; other != nil && other != f && other.stored == f.column {
			return clash(f, f.column, other)
		}
		if other := p.byColumn[Fold(f.column)]; other != nil {
			return clash(f, f.column, other)
		}
		p.byColumn[Fold(f.column)] = f
	}
	return nil
}

// storedAs returns the one of the first n fields that has a name in a payload, or nil.
func (p *plan) storedAs(name string, n int) *field {
	if i := slices.IndexFunc(p.fields[:n], func(f field) bool { return f.stored == name }); i >= 0 {
		return &p.fields[i]
	}
	return nil
}

// lookup returns the field that a key of a map fills, or nil. A field with a db tag has
// two names, and preferred reports whether the key is the one that wins if both come.
func (p *plan) lookup(key string, inJSON bool) (f *field, preferred bool) {
	if f := p.byExact[key]; f != nil {
		return f, true
	}
	folded := Fold(key)
	named, column := p.byName[folded], p.byColumn[folded]
	switch {
	case named != nil && (column == nil || inJSON || named.stored == key):
		return named, inJSON || named == column
	case column != nil:
		return column, !inJSON
	case inJSON:
		return nil, false
	}
	for i := range p.unstored {
		if f := &p.unstored[i]; Fold(cmp.Or(f.column, f.name)) == folded {
			return f, false
		}
	}
	return nil, false
}

// holdsNoData reports whether a field of t can be left out whatever its value.
func holdsNoData(t reflect.Type, f reflect.StructField) bool {
	inner := pointee(f.Type)
	isLock := inner.PkgPath() == "sync" && (inner.Name() != "Map" || !f.IsExported())
	return f.Tag.Get("msgpack") == "-" || f.Name == "_" || isLock || isProtobufState(t, f)
}

// isOpaque reports whether t is a struct that keeps all its data in unexported fields.
func isOpaque(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.Size() == 0 {
		return false
	}
	data := slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return holdsNoData(t, f) })
	return len(data) > 0 && !slices.ContainsFunc(data, func(f reflect.StructField) bool {
		return f.IsExported() || f.Anonymous && pointee(f.Type).Kind() == reflect.Struct && readForms(pointee(f.Type))&^formJSON == 0
	})
}

func isExposed(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous && isPlainStruct(pointee(f.Type))
}

// isPlainStruct reports whether t is a struct that is written as a map of its fields.
func isPlainStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !isTime(t) && !hasMethods(t)
}
