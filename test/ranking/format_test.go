package ranking_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

// Later releases must open what this one stores, so these bytes are those of docs/redis.md, and must not change.
func TestTheStoredFormat(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	a.rank(`select 300 as p, -1.5 as n, 5 * key.id as i, null::date as d, interval '1 mon -1 us' as v`, "p", "n, i desc, d, v")
	a.unwatch()
	a.start()
	r := open[int64, int64](t, a.Client(reader.Config{}), dataset.Def[int64, map[string]any]{Name: "scores"})
	ctx, board := t.Context(), a.Prefix+"everwarm:board:{"+a.Prefix+"scores:1}:"
	must(t, r.RefreshAndWait(ctx, 1))

	_, info, err := envelope.Open(a.Raw("scores:1"))
	must(t, err)
	testbed.Equal(t, "the envelope's value", info, "\x82\xa7Ranking\x01\xa6Member\xa3int")
	const (
		member  = "\x82\x01\x2c"
		sortKey = "\x02\x7f\xfe\xfe\xeb\x77\xff" + "\x7e\xfa" + "\xff" + "\x81\x1d\x85\x14\x1d\xd7\x5f\xff"
		columns = " nidv \xa1p\xa1n\xa1i\xa1d\xa1v"
	)
	state, err := a.data.State.Poll(ctx)
	must(t, err)
	testbed.Equal(t, "the sorted set", a.RDB.ZRange(ctx, board+"order", 0, -1).Val(), []string{sortKey + member + "\x00\x03"})
	testbed.Equal(t, "the hash", a.RDB.HGetAll(ctx, board+"rows").Val(), map[string]string{
		"":     "1 int " + string(state.Definition) + columns,
		member: "\x00\x12" + sortKey + "\xd1\x01\x2c\xa4-1.5\x05\xc0\xaeP1MT-0.000001S",
	})

	must(t, a.RDB.HSet(ctx, board+"rows", "", "2 int "+string(state.Definition)+columns).Err())
	if _, err := r.Rank(ctx, 1, 300); !errors.Is(err, reader.ErrSchema) || !strings.Contains(err.Error(), "a later format") {
		t.Errorf("a board of format 2: %v", err)
	}
}
