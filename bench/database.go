package main

import (
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/procfs"

	"github.com/everwarm/everwarm/internal/sandbox"
)

const postgresCPU = "Postgres % of a core"

// A database is a Postgres server that only one trial uses. All of its work is thus that
// trial's, and none is the vacuuming of an earlier one. Its figures come from /proc, so they need Linux.
type database struct {
	*pgxpool.Pool
	postmaster procfs.Proc // the parent of the server's other processes
}

// startDatabase runs a script on a new server, and leaves it analyzed and with no work pending.
// The script's random numbers are the same in each trial.
func (t *trial) startDatabase(script string) database {
	server := must(sandbox.StartPostgres(t.ctx))
	t.closeLater(server)
	t.PostgresURL = server.URL()
	db := t.openPool()
	must(db.Exec(t.ctx, "select setseed(0.5);"+script))
	must(db.Exec(t.ctx, "vacuum analyze"))
	must(db.Exec(t.ctx, "checkpoint"))
	connectAll(t.ctx, db)

	var backend int
	check(db.QueryRow(t.ctx, "select pg_backend_pid()").Scan(&backend))
	parent := must(must(procfs.NewProc(backend)).Stat()).PPID
	return database{db, must(procfs.NewProc(parent))}
}

// cpuSeconds returns the processor time of all the server's processes, including those that have ended.
func (db database) cpuSeconds() float64 {
	for {
		// A process that ends during the sum could be counted twice or not at all, so the sum is then repeated.
		ended := db.endedCPU()
		running := db.runningCPU()
		if db.endedCPU() == ended {
			return (ended + running).Seconds()
		}
	}
}

// endedCPU is the time of the children that the postmaster has waited for.
func (db database) endedCPU() time.Duration {
	const tick = 10 * time.Millisecond
	stat := must(db.postmaster.Stat())
	return time.Duration(stat.CUTime+stat.CSTime) * tick
}

// runningCPU uses the scheduler's count, since ticks are too coarse for many processes that each do little.
func (db database) runningCPU() time.Duration {
	total := must(db.postmaster.Schedstat()).RunningNanoseconds
	for _, p := range must(procfs.AllProcs()) {
		// An error means that the process has just ended.
		if stat, err := p.Stat(); err != nil || stat.PPID != db.postmaster.PID {
			continue
		}
		if times, err := p.Schedstat(); err == nil {
			total += times.RunningNanoseconds
		}
	}
	return time.Duration(total)
}
