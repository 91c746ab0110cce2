package feed

import (
	"context"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// Origin returns the pgsql.Origin of the tables that a feed watches.
func Origin(ctx context.Context, f *Feed) (string, error) { return pgsql.Origin(ctx, f.db) }
