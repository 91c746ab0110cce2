package codec_test

import (
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func benchmark[V any](b *testing.B, payload string) {
	c := mustCodec[V]()
	v := must(c.Decode(payload))
	own := must(c.Encode(v))
	run := func(name string, work func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				work()
			}
		})
	}
	run("Decode", func() { must(c.Decode(payload)) })
	run("LibraryDecode", func() { must(0, msgpack.Unmarshal(own, new(V))) })
	run("Encode", func() { must(c.Encode(v)) })
	run("Clone", func() { c.Clone(&v) })
	run("Size", func() { c.Size(&v, len(payload)) })
}

func BenchmarkSmall(b *testing.B) { benchmark[sku](b, skuPayload(b)) }

func BenchmarkLarge(b *testing.B) { benchmark[[]score](b, scoresPayload(b)) }

// BenchmarkSliceCopy is the floor for BenchmarkLarge/Clone.
func BenchmarkSliceCopy(b *testing.B) {
	rows := must(decode[[]score](scoresPayload(b)))
	for b.Loop() {
		rows = slices.Clone(rows)
	}
}

func BenchmarkMap(b *testing.B) { benchmark[object](b, skuPayload(b)) }
