package report

// Reason says why keys were marked.
type Reason string

// The reasons. All but the first are for a mark of the whole dataset.
const (
	ByKey      Reason = "key"        // a change was followed to its keys
	NoLink     Reason = "no link"    // no equality links the table to the key
	FanOut     Reason = "fan-out"    // a change reaches too many keys
	Bulk       Reason = "bulk"       // a transaction wrote too many rows
	Backlog    Reason = "backlog"    // changes came faster than they could be followed
	Slow       Reason = "slow"       // following them took too much of Postgres's time
	Locked     Reason = "locked"     // a table on the way to the keys was locked
	Unreadable Reason = "unreadable" // a change could not be read or followed
	DDL        Reason = "ddl"        // a definition changed in the catalog
	Failover   Reason = "failover"   // a server restarted or was replaced
	ByHand     Reason = "by hand"    // somebody asked for it
)

// CountMarks adds n marks: of keys for ByKey, and else of the whole dataset. The table may be empty.
func (r *Reporter) CountMarks(table string, reason Reason, n int) {
	if counter, ok := r.observer.(markCounter); ok {
		counter.CountMarks(r.dataset, table, string(reason), n)
	}
}

// markCounter is an observer that also counts marks by their cause.
type markCounter interface {
	CountMarks(dataset, table, reason string, n int)
}
