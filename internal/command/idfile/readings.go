package idfile

import "slices"

// reading is the ids of a file, if its days are in one order.
type reading struct {
	days dayParser
	ids  idList
	last string
}

// readings holds the ways of reading a file that all of its rows so far allow.
type readings struct {
	possible []*reading
	doubt    error // about the first row that they read differently
	decider  int   // the line that left only one, if there were more
}

func newReadings(l layout) *readings {
	r := &readings{possible: []*reading{{days: newDayParser(dayFirst)}}}
	if hasDate(l.key) {
		r.possible = append(r.possible, &reading{days: newDayParser(monthFirst)})
	}
	return r
}

// add gives each reading a row's id, and drops those for which it has none. It fails if that leaves no reading.
func (r *readings) add(l layout, next row) error {
	var failure error
	r.possible = slices.DeleteFunc(r.possible, func(way *reading) bool {
		id, err := l.id(next, way.days)
		if err != nil {
			failure = err
			return true
		}
		way.ids.add(id)
		way.last = id
		return false
	})
	switch {
	case len(r.possible) == 0 && r.decider != 0 && l.holdsID(next):
		return next.errorf("the day and the month are in another order than on line %d; write every day as 2027-01-31", r.decider)
	case len(r.possible) == 0:
		return next.errorf("%w", failure)
	case failure != nil:
		r.decider, r.doubt = next.line, nil
	case len(r.possible) > 1 && r.doubt == nil && r.possible[0].last != r.possible[1].last:
		r.doubt = next.errorf("this could be %s or %s, and no row has a day above 12 that tells the day from the month; "+
			"format the column as 2027-01-31, and export it again", l.key.Format(r.possible[0].last), l.key.Format(r.possible[1].last))
	}
	return nil
}

// holdsID reports whether a row has an id, in either order of day and month.
func (l layout) holdsID(r row) bool {
	return slices.ContainsFunc([]dayOrder{dayFirst, monthFirst}, func(order dayOrder) bool {
		_, err := l.parse(r, newDayParser(order))
		return err == nil
	})
}
