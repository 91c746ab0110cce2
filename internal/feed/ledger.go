package feed

import (
	"slices"
	"time"
)

// ledger knows for which polls every earlier commit has been marked. Applying a
// poll is not always enough for that, since a reverse query sees later commits too:
//
//  1. A commit renames a category, and a poll reads that.
//  2. Another commit moves a product out of the category.
//  3. The reverse query for the category no longer finds the product.
//  4. The next poll reads the move, and marks the product.
//
// So the first poll is settled only when one that began after step 3 has been applied. That one's reverse
// queries can be outrun in turn, but only by a write that is a join nearer to the key. Each join thus
// calls for at most one more poll, and a poll that follows every reverse query settles all before it.
type ledger struct {
	answers  []Answer  // for the requests whose poll has not yet reached the end of the outbox
	receipts []receipt // oldest first

	hops     int       // the most joins of a reverse query since all was last settled
	tracedAt time.Time // when the last such query had ended
}

// receipt stands for a poll that reached the end of the outbox.
type receipt struct {
	began, checked time.Time
	answers        []Answer

	due   int       // how many more polls must be applied; unapplied until its own is
	after time.Time // the next of them must begin after this
}

const unapplied = -1

// expect records the requests that a poll was made for, if there were any.
func (l *ledger) expect(answer Answer) {
	if answer != nil {
		l.answers = append(l.answers, answer)
	}
}

// open records a poll that leaves nothing unread for the requests so far.
func (l *ledger) open(began, checked time.Time) {
	l.receipts = append(l.receipts, receipt{began: began, checked: checked, answers: l.answers, due: unapplied})
	l.answers = nil
}

// traced records that reverse queries with up to so many joins have just been run.
func (l *ledger) traced(hops int) {
	if hops > 0 {
		l.hops, l.tracedAt = max(l.hops, hops), time.Now()
	}
}

// applied records that every poll up to one that began at a time has been applied.
func (l *ledger) applied(began time.Time) {
	if began.After(l.tracedAt) {
		l.markedAll()
		return
	}
	for i := range l.receipts {
		r := &l.receipts[i]
		if r.due == unapplied {
			r.due, r.after = l.hops, l.tracedAt
		} else if r.due > 0 && began.After(r.after) {
			r.due, r.after = r.due-1, l.tracedAt
		}
	}
}

// markedAll records that every commit which has been read so far is marked.
func (l *ledger) markedAll() {
	l.hops = 0
	for i := range l.receipts {
		l.receipts[i].due = 0
	}
}

// takeSettled removes and returns the oldest receipts, as far as they are settled.
func (l *ledger) takeSettled() []receipt {
	n := slices.IndexFunc(l.receipts, func(r receipt) bool { return r.due != 0 })
	if n < 0 {
		n = len(l.receipts)
	}
	settled := l.receipts[:n]
	l.receipts = l.receipts[n:]
	return settled
}

func (l *ledger) unanswered() (answers []Answer) {
	for _, r := range l.receipts {
		answers = append(answers, r.answers...)
	}
	return append(answers, l.answers...)
}
