package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
)

// pgbouncerConfig hands each transaction to another backend, as a busy pooler would.
const pgbouncerConfig = `[databases]
* = host=%[1]s port=%[2]s auth_user=postgres
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = pgbouncer.users
pool_mode = transaction
server_round_robin = 1
server_idle_timeout = 2
server_login_retry = 1
max_client_conn = 500
`

// UsePgBouncer starts PgBouncer in transaction mode, and makes all later URLs
// lead through it. Call it before the server is shared.
func (p *Postgres) UsePgBouncer(ctx context.Context) error {
	path, err := exec.LookPath("pgbouncer")
	if err != nil {
		return errors.New("sandbox: pgbouncer is not on PATH: `make versions` installs it")
	}
	return p.ws.onFreePort(func(addr string) error {
		err := errors.Join(p.writeFile("pgbouncer.users", fmt.Sprintf("%q %q\n", "postgres", p.password)),
			p.writeFile("pgbouncer.ini", fmt.Sprintf(pgbouncerConfig, loopback, portOf(p.addr), portOf(addr))))
		if err == nil {
			_, err = p.ws.serve(ctx, program{path: path, args: []string{"pgbouncer.ini"}, user: p.user}, "process up")
		}
		if err == nil {
			p.pooler = addr
		}
		return err
	})
}
