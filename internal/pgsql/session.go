package pgsql

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// maxPrepared bounds the memory that prepared statements take in one backend.
const maxPrepared = 128

// defaults selects what ALTER DATABASE and ALTER ROLE have set for new sessions. It is the last column of settings.
const defaults = `array(select setconfig::text from pg_db_role_setting where setrole in (0, pg_catalog.to_regrole(pg_catalog.quote_ident(session_user)))
	and setdatabase in (0, (select oid from pg_database where datname = current_database())) order by setdatabase, setrole)`

// statement is SQL text, with the name under which it may be prepared.
type statement struct {
	name   string // empty if it must be parsed for each run
	text   string
	probes []probe // the text is right for as long as they give the same types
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

// session records what is known of one connection, and what it has prepared.
type session struct {
	policy   policy
	prepared map[string]bool
	// generations holds, for each prepared statement, the generation of the dataset that last ran it.
	generations map[string]uint32

	// These are as of the last query, and zero before the first.
	direct          bool // there is no pooler in between
	writable        bool
	notSerializable bool // its default isolation level is a lower one
	defaults        string
}

const defaultsKey = "everwarm.defaults"

// recordDefaults notes the defaults that a connection has started with. In the pool of a user, its first load does that.
func recordDefaults(ctx context.Context, conn *pgx.Conn) error {
	results, err := conn.PgConn().Exec(ctx, "select pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true); select "+defaults).ReadAll()
	if err == nil {
		conn.PgConn().CustomData()[defaultsKey] = string(results[1].Rows[0][0])
	}
	return err
}

func sessionOf(db *pgxpool.Pool, conn *pgconn.PgConn) *session {
	const key = "everwarm.session"
	s, ok := conn.CustomData()[key].(*session)
	if !ok {
		s = &session{policy: policyOf(db), prepared: map[string]bool{}, generations: map[string]uint32{}}
		s.defaults, _ = conn.CustomData()[defaultsKey].(string)
		conn.CustomData()[key] = s
	}
	return s
}

// observe takes in the row that settings returns, and fails if loads must not read this server.
func (s *session) observe(conn *pgconn.PgConn, row [][]byte) error {
	inRecovery, readOnly := string(row[2]) == "t", string(row[3]) == "on"
	err := s.policy.admit(inRecovery, readOnly, s.writable)
	s.direct, s.writable, s.notSerializable = isDirect(conn, row[1]), !readOnly, string(row[4]) != "serializable"
	// A session keeps the defaults that it started with, and would go on giving other values than a new one.
	before := s.defaults
	s.defaults = string(row[len(row)-1])
	if err == nil && before != "" && before != s.defaults {
		return fmt.Errorf("%w: the settings of its database or role have changed", errReconnect)
	}
	return err
}

// send queues a statement after its probes, and prepares it first if it can be used again. It
// is prepared in the transaction that runs it, so it is parsed under settings.
func (s *session) send(pipeline *pgconn.Pipeline, st statement, params [][]byte, resultFormats []int16) {
	for _, p := range st.probes {
		pipeline.SendPrepare("", p.text, nil)
	}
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

// renew has a statement prepared again in each generation. Postgres keeps the names that it has resolved, and the results of
// immutable functions, such as to_tsquery. Whatever changes those marks the whole dataset, and so starts a generation.
func (s *session) renew(st statement, generation uint32) {
	if _, known := s.prepared[st.name]; known || len(s.prepared) < maxPrepared {
		if s.generations[st.name] != generation {
			s.forget(st)
		}
		s.generations[st.name] = generation
	}
}

// forget makes send prepare a statement again. Its name keeps its place under maxPrepared.
func (s *session) forget(st statement) {
	if s.prepared[st.name] {
		s.prepared[st.name] = false
	}
}
