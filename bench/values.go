package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
)

// A shape is a kind of value.
type shape[V any] struct {
	make func(id int64) V
	// is tests both ends of a value, cheaply enough for a timed loop.
	is func(id int64, v *V) bool
}

func misread(id int64, err error) {
	check(err)
	check(fmt.Errorf("id %d has the wrong value", id))
}

// sku has 10 fields, and takes about 240 bytes as msgpack.
type sku struct {
	ID          int64
	Name        string
	Brand       string
	Category    string
	Description string
	Price       float64
	Currency    string
	Stock       int
	Active      bool
	Revision    int64
}

func small() shape[sku] {
	return shape[sku]{
		make: func(id int64) sku {
			return sku{
				ID: id, Name: "Trail running shoe " + strconv.FormatInt(id, 10), Brand: "Northwind", Category: "sports/footwear",
				Description: "Light and stable, with a deep tread for wet rock and loose gravel, and a mesh that dries in an hour.",
				Price:       float64(id%9000)/100 + 10, Currency: "EUR", Stock: int(id % 500), Active: true, Revision: id + 1,
			}
		},
		is: isSKU,
	}
}

func isSKU(id int64, v *sku) bool { return v.ID == id && v.Revision == id+1 }

type standing struct {
	Rank   int
	Player string
	Score  int64
}

// large is a leaderboard of 100 rows, about 4 KB as msgpack.
func large() shape[[]standing] {
	const rows = 100
	return shape[[]standing]{
		make: func(id int64) []standing {
			board := make([]standing, rows)
			for i := range board {
				board[i] = standing{i + 1, "challenger-" + strconv.FormatInt((id*rows+int64(i))*7919%1e6, 10), id + int64(rows-i)*37}
			}
			return board
		},
		is: func(id int64, v *[]standing) bool {
			return len(*v) == rows && (*v)[0].Rank == 1 && (*v)[rows-1].Score == id+37
		},
	}
}

// counter is the smallest value, for rows that are about the number of keys.
func counter() shape[int64] {
	return shape[int64]{func(id int64) int64 { return id + 1 }, func(id int64, v *int64) bool { return *v == id+1 }}
}

// text is an id and random words, which compress about as well as prose.
func text(size int) shape[string] {
	words := strings.Fields("light stable deep tread wet rock loose gravel trail shoe with for and a the of")
	random := rand.New(rand.NewPCG(1, 2))
	var filler []byte
	for len(filler) < size {
		filler = fmt.Appendf(filler, " %s%d", words[random.IntN(len(words))], random.IntN(100))
	}
	const digits = 8
	return shape[string]{
		make: func(id int64) string { return fmt.Sprintf("%0*d%s", digits, id, filler[:size-digits]) },
		is: func(id int64, v *string) bool {
			return len(*v) == size && must(strconv.ParseInt((*v)[:digits], 10, 64)) == id
		},
	}
}

type basket struct {
	ID     int64
	Gift   *sku
	Lines  []standing
	Labels map[string]string
}

// nested has a pointer, a slice and a map, which a private copy must all follow.
func nested() shape[basket] {
	return shape[basket]{
		make: func(id int64) basket {
			return basket{id, new(small().make(id)), large().make(id)[:5], map[string]string{"region": "eu", "channel": "web"}}
		},
		is: func(id int64, v *basket) bool { return v.ID == id && isSKU(id, v.Gift) && len(v.Labels) == 2 },
	}
}

// untyped is a row as a reader without a struct sees it.
func untyped() shape[map[string]any] {
	return shape[map[string]any]{
		make: func(id int64) map[string]any {
			v := small().make(id)
			return map[string]any{"id": id, "name": v.Name, "brand": v.Brand, "price": v.Price, "active": v.Active}
		},
		is: func(id int64, v *map[string]any) bool { return (*v)["id"] == id && len(*v) == 5 },
	}
}

// An origin is where a cache loads from. It leaves out absent ids.
type origin[V any] func(ctx context.Context, ids []int64) (map[int64]V, error)

// load is the origin that makes values in memory.
func (s shape[V]) load(ctx context.Context, ids []int64) (map[int64]V, error) {
	values := make(map[int64]V, len(ids))
	for _, id := range ids {
		values[id] = s.make(id)
	}
	return values, ctx.Err()
}

// counted adds the ids that reach an origin to loaded.
func counted[V any](o origin[V], loaded *atomic.Int64) origin[V] {
	return func(ctx context.Context, ids []int64) (map[int64]V, error) {
		loaded.Add(int64(len(ids)))
		return o(ctx, ids)
	}
}

// one loads a single id, and returns absent if there is no such value.
func (o origin[V]) one(ctx context.Context, id int64, absent error) (V, error) {
	values, err := o(ctx, []int64{id})
	value, ok := values[id]
	if err == nil && !ok {
		err = absent
	}
	return value, err
}

// sequence returns the ids below n.
func sequence(n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i)
	}
	return ids
}
