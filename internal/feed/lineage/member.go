package lineage

// spreadMember links a ranking's member to each column that equals one which it is linked to. Take:
//
//	select p.id as player, ... from players p join scores s on s.player = p.id where s.game = key.game
//
// Only players is compared with the member. Without this, it would be placed first, and so name no
// board. With it, scores names both a board and a member, and players finds its boards through scores.
func (a *analysis) spreadMember() {
	for spread := true; spread; {
		spread = false
		for _, o := range a.occurrences {
			if o.memberEquality() != nil {
				continue
			}
			if e := o.inheritedEquality(); e != nil {
				o.clauses, spread = append(o.clauses, []link{{of: o, equality: e}}), true
			}
		}
	}
}

// equalities returns the links of an occurrence that are no choices.
func (o *occurrence) equalities() (all []*equality) {
	for _, clause := range o.clauses {
		for _, l := range clause {
			if l.equality != nil {
				all = append(all, l.equality)
			}
		}
	}
	return all
}

// memberEquality returns the occurrence's link to the member, or nil.
func (o *occurrence) memberEquality() *equality {
	for _, e := range o.equalities() {
		if e.other.member {
			return e
		}
	}
	return nil
}

// inheritedEquality returns a link to the member that follows from one to another occurrence, or nil.
func (o *occurrence) inheritedEquality() *equality {
	for _, e := range o.equalities() {
		if e.other.of == nil || !e.exact || e.other.computed {
			continue
		}
		if m := e.other.of.memberEquality(); m != nil && m.exact && !m.own.computed && m.own.column == e.other.column {
			return &equality{own: e.own, other: m.other, exact: true}
		}
	}
	return nil
}
