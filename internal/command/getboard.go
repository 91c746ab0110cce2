package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/reader"
)

// addBoardFlags adds the flags that ask a question about a board. They fill the result as a URL's query would.
func addBoardFlags(cmd *cobra.Command) url.Values {
	options := url.Values{}
	for name, usage := range map[string]string{
		standings.Offset: "of a ranking, skip this `number` of rows",
		standings.Limit:  fmt.Sprintf("of a ranking, print up to this `number` of rows (default %d)", board.DefaultLimit),
		standings.Member: "of a ranking, print the row of this `member`; repeat it for more",
		standings.Around: "with one --member, also print this `number` of rows on each side of it",
	} {
		cmd.Flags().Func(name, usage, func(text string) error {
			options.Add(name, text)
			return nil
		})
	}
	return options
}

// boardReads returns the function that answers a question about each board.
func boardReads(client *reader.Client, def *spec.Dataset, q board.Question) (readFunc, error) {
	_, ask, err := seal.Open(client).ForBoards(def, func(answer *board.Answer) (any, int, error) {
		text, err := standings.JSON(answer)
		return json.RawMessage(text), len(text), err
	})
	return func(ctx context.Context, id string) (reading, error) {
		found, err := ask(ctx, id, q)
		if refusal, refused := errors.AsType[board.Refusal](err); refused {
			return reading{}, misuse(refusal, "")
		} else if err != nil {
			return reading{}, err
		}
		source := reader.Source(found.Source).String()
		return reading{Found: true, Value: found.Rows.(json.RawMessage), Age: inSeconds(found.Age), Stale: found.Stale, Source: source}, nil
	}, err
}
