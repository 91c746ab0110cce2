package pgsql

import (
	"crypto/sha256"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5/pgconn"
)

// maxPrepared bounds the memory that prepared statements take in one backend.
const maxPrepared = 128

// statement is SQL text, with the name under which it may be prepared.
type statement struct {
	name string // empty if it must be parsed for each run
	text string
}

// reusable names a statement after its text. Postgres turns a literal such as
// 'today' into a date while parsing, so a statement that may hold one gets no name.
func reusable(text string) statement {
	if regexp.MustCompile(`(?i)\b(today|tomorrow|yesterday)\b|\bnow\b[^(]`).MatchString(text) {
		return statement{text: text}
	}
	sum := sha256.Sum256([]byte(text))
	return statement{name: fmt.Sprintf("everwarm_%x", sum[:16]), text: text}
}

// session records what one connection has prepared.
type session struct {
	// direct is set once the backend has reported the process id that the
	// connection was given at login. A pooler makes that id up, and may run each
	// transaction on another backend, so nothing is prepared through one.
	direct   bool
	prepared map[string]bool
}

func sessionOf(conn *pgconn.PgConn) *session {
	const key = "everwarm.session"
	s, ok := conn.CustomData()[key].(*session)
	if !ok {
		s = &session{prepared: map[string]bool{}}
		conn.CustomData()[key] = s
	}
	return s
}

// send queues a statement, and prepares it first if it can be used again. It
// is prepared in the transaction that runs it, so it is parsed under settings.
func (s *session) send(pipeline *pgconn.Pipeline, st statement, params [][]byte, resultFormats []int16) {
	if ready, known := s.prepared[st.name]; !ready {
		if !s.direct || st.name == "" || !known && len(s.prepared) >= maxPrepared {
			pipeline.SendQueryParams(st.text, params, nil, nil, resultFormats)
			return
		}
		pipeline.SendDeallocate(st.name)
		pipeline.SendPrepare(st.name, st.text, nil)
		s.prepared[st.name] = true
	}
	pipeline.SendQueryPrepared(st.name, params, nil, resultFormats)
}

// forget makes send prepare a statement again. Its name keeps its place under maxPrepared.
func (s *session) forget(st statement) {
	if s.prepared[st.name] {
		s.prepared[st.name] = false
	}
}
