package main

import (
	"sync/atomic"
	"time"
)

// A tally remembers when the driver committed each count of a counter that only rises, such as
// a story's votes or the id of its newest comment. It holds the latest commit for each id.
type tally []atomic.Pointer[tallied]

// tallied says that a counter had reached a count by some time.
type tallied struct {
	count   int64
	at      time.Time
	earlier *tallied
}

// record notes a commit. Concurrent writers may report theirs out of order, so the highest count is kept.
func (t tally) record(id, count int64, at time.Time) {
	for {
		last := t[id].Load()
		if last != nil && last.count >= count {
			return
		}
		if t[id].CompareAndSwap(last, &tallied{count, at, last}) {
			return
		}
	}
}

// exceeded reports whether a higher count than this one was committed before a time.
func (t tally) exceeded(id, count int64, before time.Time) bool {
	for c := t[id].Load(); c != nil && c.count > count; c = c.earlier {
		if c.at.Before(before) {
			return true
		}
	}
	return false
}
