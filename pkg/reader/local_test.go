package reader_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestABusyReaderAmongIdleOnesGetsTheLocalCache(t *testing.T) {
	client, def := servers.Fleet(t).Client(reader.Config{LocalBytes: 1 << 20}), testbed.NewPrices(t, 1000).Def()
	var r *reader.Reader[int64, int64]
	for i := range 20 {
		def.Name = fmt.Sprint("sku", i)
		r = testbed.For(client, def)
	}
	_, err := r.GetMany(t.Context(), testbed.Span(1, 1000)) // which take a third of the budget
	must(t, err)
	sandboxtest.Eventually(t, "nine in ten reads to be local", func() bool {
		hits := 0
		for _, id := range testbed.Span(1, 1000) {
			if e, _ := r.Lookup(t.Context(), id); e.Source == reader.FromLocal {
				hits++
			}
		}
		return hits >= 900
	})
}

func TestAReplyThatAChangeOvertakesIsNotServedAgain(t *testing.T) {
	type priceReader = reader.Reader[int64, int64]
	t.Parallel()
	for name, change := range map[string]func(*priceReader, context.Context, ...int64) error{
		"Invalidate":     (*priceReader).Invalidate,
		"RefreshAndWait": (*priceReader).RefreshAndWait,
		"InvalidateAll":  func(r *priceReader, ctx context.Context, _ ...int64) error { return r.InvalidateAll(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			f, prices := servers.Fleet(t), testbed.NewPrices(t, 1)
			testbed.Load(t, f.Process().Open(prices.Def()), "1")
			tap := f.Tap()
			r := testbed.For(f.ClientOn(tap.UniversalClient, reader.Config{}), prices.Def())
			reply := tap.HoldReply("mget")
			overtaken := testbed.Start(func() (int64, error) { return r.Get(t.Context(), 1) })
			reply.Wait()
			prices.Set(1, 50)
			must(t, change(r, t.Context(), 1))
			reply.Release()
			_, _ = overtaken() // it may have either price
			if price, err := r.Get(t.Context(), 1); price != 50 {
				t.Errorf("the next read got %d, %v", price, err)
			}
		})
	}
}
