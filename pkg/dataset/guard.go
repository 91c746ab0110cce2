package dataset

import (
	"cmp"

	"github.com/everwarm/everwarm/internal/setting"
)

// Guard limits the queries of every reader and worker that shares a Redis and
// a prefix. Give them all the same limits: each process applies its own.
type Guard struct {
	// MaxConcurrent is the most queries at once. The default is 16.
	MaxConcurrent int
	// MaxRate is the most queries a second. By default there is no limit.
	MaxRate int
}

// Checked returns the guard with its defaults filled in, or an error that names the wrong setting.
func (g Guard) Checked() (Guard, error) {
	switch {
	case g.MaxConcurrent < 0:
		return Guard{}, setting.Refuse("Guard.MaxConcurrent", "%d is negative", g.MaxConcurrent)
	case g.MaxRate < 0:
		return Guard{}, setting.Refuse("Guard.MaxRate", "%d is negative", g.MaxRate)
	}
	return Guard{MaxConcurrent: cmp.Or(g.MaxConcurrent, 16), MaxRate: g.MaxRate}, nil
}
