package overload_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// distant is a hook that delays each reply as a long link would, so that work piles up.
type distant struct{}

const linkDelay = 25 * time.Millisecond

func (distant) DialHook(next redis.DialHook) redis.DialHook { return next }

func (distant) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer time.Sleep(linkDelay)
		return next(ctx, cmd)
	}
}

func (distant) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer time.Sleep(linkDelay)
		return next(ctx, cmds)
	}
}

func TestAReaderStaysWithinItsBoundUnderHundredsOfLargeReads(t *testing.T) {
	// The bound in docs/promises.md, with room for the values that callers have been given and not yet dropped.
	if !sandboxtest.Capped(t, 350) {
		return
	}
	const datasets, callers, size = 64, 10, 1 << 20
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	def := dataset.Def[int64, []byte]{Timeout: 2 * time.Minute, Load: func(_ context.Context, ids []int64) (map[int64][]byte, error) {
		values := map[int64][]byte{}
		for _, id := range ids {
			values[id] = noise
		}
		return values, nil
	}}
	// Neither the guard nor the pool of connections holds the work back.
	f := servers.Fleet(t)
	rdb := redis.NewClient(&redis.Options{Addr: f.Redis.Nodes()[0].Addr, PoolSize: datasets * callers})
	t.Cleanup(func() { rdb.Close() })
	rdb.AddHook(distant{})
	client := f.ClientOn(rdb, reader.Config{DisableLocal: true, Guard: dataset.Guard{MaxConcurrent: datasets * callers}})
	readers := make([]*reader.Reader[int64, []byte], datasets)
	for i := range readers {
		def.Name = fmt.Sprint("page", i)
		readers[i] = testbed.For(client, def)
	}
	for _, source := range []reader.Source{reader.FromLoad, reader.FromRedis} {
		var reading sync.WaitGroup
		for _, r := range readers {
			for _, id := range span(1, callers) {
				reading.Go(func() {
					if e, err := r.Lookup(t.Context(), id); err != nil || e.Source != source || !bytes.Equal(e.Value, noise) {
						t.Errorf("id %d has %d bytes from %v, and the error %v", id, len(e.Value), e.Source, err)
					}
					testbed.AwaitStores(r, id)
				})
			}
		}
		reading.Wait()
	}
}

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
