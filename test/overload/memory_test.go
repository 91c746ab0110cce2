package overload_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestOldValuesLeaveACallRoomForTheirSuccessors(t *testing.T) {
	const keys, size = 30, 256 << 10
	f, letter := servers.Fleet(t), new(atomic.Int32)
	def := dataset.Def[int64, string]{Name: "page", Load: func(_ context.Context, ids []int64) (map[int64]string, error) {
		values := map[int64]string{}
		for _, id := range ids {
			values[id] = strings.Repeat(string('a'+letter.Load()), size)
		}
		return values, nil
	}}
	r, writer := testbed.For(f.Client(reader.Config{}), def), testbed.For(f.Client(reader.Config{}), def)
	_, err := r.GetMany(patient(t), span(1, keys))
	must(t, err)
	testbed.AwaitStores(r, span(1, keys)...)
	letter.Add(1)
	must(t, writer.RefreshAndWait(patient(t), span(1, keys)...))

	// The old values alone would take all of the call's room.
	sandboxtest.Eventually(t, "only new values", func() bool {
		account := &memory.Account{Pool: memory.NewPool(64 << 20), Limit: keys * size / 2}
		values, err := r.GetMany(memory.WithAccount(patient(t), account), span(1, keys))
		fresh := 0
		for _, value := range values {
			fresh += strings.Count(value[:1], "b")
		}
		return fresh > 0 && fresh == len(values) && errors.Is(err, memory.ErrPastLimit)
	})
}
