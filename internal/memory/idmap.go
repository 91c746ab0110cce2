package memory

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// idOverhead is what an entry takes beside its id, with a share of the work that it stands for.
const idOverhead = 150

// An IDMap is a map by id whose entries take room in a pool. It is not safe for concurrent use.
type IDMap[V any] struct {
	account Account
	entries map[string]V
}

// NewIDMap returns an empty map.
func NewIDMap[V any](pool *Pool) *IDMap[V] { return &IDMap[V]{account: Account{Pool: pool}} }

// Get returns an id's value, and whether it has one.
func (m *IDMap[V]) Get(id string) (V, bool) {
	value, ok := m.entries[id]
	return value, ok
}

// Put sets an id's value. It reports false if the id is new and there is no room for it.
func (m *IDMap[V]) Put(id string, value V) bool {
	if _, known := m.entries[id]; !known && m.account.Take(idOverhead+len(id)) != nil {
		return false
	}
	if m.entries == nil {
		m.entries = map[string]V{}
	}
	m.entries[strings.Clone(id)] = value // An id may be part of a large message.
	return true
}

// Delete removes an id.
func (m *IDMap[V]) Delete(id string) {
	if _, known := m.entries[id]; known {
		delete(m.entries, id)
		m.account.Give(idOverhead + len(id))
	}
	if len(m.entries) == 0 {
		m.entries = nil // A map never shrinks by itself.
	}
}

// Drain empties the map, and returns what it held.
func (m *IDMap[V]) Drain() map[string]V {
	entries := m.entries
	m.entries = nil
	m.account.Keep(0)
	return entries
}

// Len returns the number of ids.
func (m *IDMap[V]) Len() int { return len(m.entries) }

// IDs returns the ids, in no particular order.
func (m *IDMap[V]) IDs() []string { return slices.Collect(maps.Keys(m.entries)) }

// Values yields the values, in no particular order.
func (m *IDMap[V]) Values() iter.Seq[V] { return maps.Values(m.entries) }
