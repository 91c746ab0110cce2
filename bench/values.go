package main

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"sync/atomic"
)

// A shape is a kind of value.
type shape[V any] struct {
	make func(id int64) V
	// is tests both ends of a value, cheaply enough for a timed loop.
	is func(id int64, v *V) bool
}

func (s shape[V]) check(id int64, v *V, err error) {
	if err != nil || !s.is(id, v) {
		misread(id, err)
	}
}

// checkWhole compares every field.
func (s shape[V]) checkWhole(id int64, v *V, err error) {
	if err != nil || !reflect.DeepEqual(*v, s.make(id)) {
		misread(id, err)
	}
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
				Description: "Light and stable, with a deep tread for wet rock and loose gravel.",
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
				board[i] = standing{i + 1, "player" + strconv.FormatInt((id*rows+int64(i))*7919%1e6, 10), id + int64(rows-i)*37}
			}
			return board
		},
		is: func(id int64, v *[]standing) bool {
			return len(*v) == rows && (*v)[0].Rank == 1 && (*v)[rows-1].Score == id+37
		},
	}
}

// An origin is where a cache loads from. It leaves out absent ids.
type origin[V any] func(ctx context.Context, ids []int64) (map[int64]V, error)

// origin makes values in memory, and counts them.
func (s shape[V]) origin(loaded *atomic.Int64) origin[V] {
	return func(_ context.Context, ids []int64) (map[int64]V, error) {
		loaded.Add(int64(len(ids)))
		values := make(map[int64]V, len(ids))
		for _, id := range ids {
			values[id] = s.make(id)
		}
		return values, nil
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
