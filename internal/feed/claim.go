package feed

import (
	"context"
	"fmt"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// claimLapsed is the SQL for the time before which a claim no longer holds.
const claimLapsed = "now() - interval '10 seconds'"

// CheckClaim fails with ErrClaimed if Claim would, and writes nothing. An empty
// owner is one that has never claimed.
func (f *Feed) CheckClaim(ctx context.Context, d *dataset.Dataset, owner string) error {
	var taken bool
	err := f.db.QueryRow(ctx, "select coalesce(owner <> $2 and claimed >= "+claimLapsed+", false) from "+
		f.schema+".datasets where name = $1", d.Name, owner).Scan(&taken)
	if taken {
		return fmt.Errorf("dataset %q: %w", d.Name, ErrClaimed)
	}
	return feedError(ctx, d.Name, err)
}
