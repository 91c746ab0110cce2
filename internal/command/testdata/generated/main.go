// This program reads through generated code, and prints each answer as a line of JSON.
// Its arguments are the URL of Redis and the prefix.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func show(value any) { must(0, json.NewEncoder(os.Stdout).Encode(value)) }

func main() {
	ctx := context.Background()
	client := must(reader.New(redis.NewClient(must(redis.ParseURL(os.Args[1]))), reader.Config{Prefix: os.Args[2]}))
	defer client.Close()

	var ids []int64 = must(must(NewIDsReader(client)).Get(ctx, "all"))
	var typed *reader.Reader[int64, Typed] = must(NewTypedReader(client))
	values := must(typed.GetMany(ctx, ids))
	show(values[1])
	show(values[2])
	show(must(must(NewDocumentsReader(client)).Get(ctx, struct{}{})))
	key := NamesKey{Type: 7, AB: "x/y", X名前: uuid.MustParse("00000000-0000-0000-0000-00000000000a"), X2nd: dataset.Date{Year: 2027, Month: time.January, Day: 31}}
	show(must(must(NewNamesReader(client)).Get(ctx, key)))

	var board *ranking.Reader[struct{}, uuid.UUID, Board] = must(NewBoardReader(client))
	top := must(board.Page(ctx, struct{}{}, 0, 1)).Rows[0].Value
	show(must(board.Rank(ctx, struct{}{}, top.Player)))

	_, err := typed.Get(ctx, 3) // It has an infinite date.
	show(errors.Is(err, reader.ErrSchema))
}
