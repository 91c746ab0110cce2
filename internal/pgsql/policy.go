package pgsql

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// notAllowed is the SQLSTATE of a missing right.
const notAllowed = "42501"

// errReconnect means that a connection no longer gives what a new one would.
var errReconnect = errors.New("the connection is out of date")

// policy is what a pool's URL says about the rows that its loads may see.
type policy struct {
	// rowSecurity accepts that policies filter rows. Without it, a query that one would filter fails.
	rowSecurity bool
	// standby accepts a server that lags behind the primary.
	standby bool
	// writable refuses a read-only server.
	writable bool
}

func policyOf(db *pgxpool.Pool) policy {
	config := db.Config().ConnConfig
	// pgx keeps only the function that target_session_attrs stands for.
	targets := func(choices ...pgconn.ValidateConnectFunc) bool {
		return slices.ContainsFunc(choices, func(choice pgconn.ValidateConnectFunc) bool {
			return reflect.ValueOf(choice).Pointer() == reflect.ValueOf(config.ValidateConnect).Pointer()
		})
	}
	given := fmt.Sprintf("%s %s row_security=%s", config.ConnString(), config.RuntimeParams["options"], config.RuntimeParams["row_security"])
	return policy{
		rowSecurity: rowSecurityOn.MatchString(given),
		standby: targets(pgconn.ValidateConnectTargetSessionAttrsStandby, pgconn.ValidateConnectTargetSessionAttrsPreferStandby,
			pgconn.ValidateConnectTargetSessionAttrsReadOnly),
		writable: targets(pgconn.ValidateConnectTargetSessionAttrsReadWrite),
	}
}

var rowSecurityOn = regexp.MustCompile(`(?i)\brow_security *= *'?(on|true|yes|1)\b`)

// admit fails unless loads may read a server in this state. pgx looks at the
// state only when it connects, and a switchover can leave connections open.
func (p policy) admit(inRecovery, readOnly, wasWritable bool) error {
	switch {
	case p.standby:
		return nil
	case inRecovery:
		return fmt.Errorf("%w, whose rows may be old; name the primary, or accept its lag with target_session_attrs=standby in the URL",
			pgconn.ErrStandbyConnection)
	case readOnly && (p.writable || wasWritable):
		return fmt.Errorf("%w: the server has become read-only", errReconnect)
	}
	return nil
}

// withRemedy adds to the error of a query that the role may not run, or that row-level security would filter.
func withRemedy(err error) error {
	switch reported, ok := errors.AsType[*pgconn.PgError](err); {
	case !ok || reported.Code != notAllowed:
		return err
	case reported.Routine == "check_enable_rls":
		return fmt.Errorf("%w; real rows would read as absent, so use a role with BYPASSRLS, "+
			"or put row_security=on in the URL to cache just the rows that this role sees", err)
	}
	return fmt.Errorf("%w; GRANT the role that right", err)
}

// Refuses reports whether an error means that the server is up, and will not
// serve this pool until somebody changes the URL or the server's settings.
func Refuses(db *pgxpool.Pool, err error) bool {
	const noSuchDatabase, poolerError = "3D000", "08P01"
	switch state := SQLState(err); {
	case strings.HasPrefix(state, "28"), state == noSuchDatabase, state == notAllowed:
		return true
	case state == poolerError: // PgBouncer has this one code for outages too.
		return regexp.MustCompile(`authentication failed|permission denied|not permitted|does not exist|no such (database|user)|unsupported startup`).
			MatchString(err.Error())
	}
	// Of several hosts, another may be about to become the primary.
	return !listsSeveralHosts(&db.Config().ConnConfig.Config) &&
		(errors.Is(err, pgconn.ErrStandbyConnection) || errors.Is(err, pgconn.ErrReadOnlyConnection))
}

func listsSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}
