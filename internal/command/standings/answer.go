package standings

import (
	"errors"
	"strconv"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
)

// JSON returns an answer as {"size":2,"rows":[{"rank":1,"value":{...}},...]}.
func JSON(answer *board.Answer) (json []byte, err error) {
	json = strconv.AppendInt([]byte(`{"size":`), int64(answer.Size), 10)
	json = append(json, `,"rows":[`...)
	for i, row := range answer.Rows {
		if i > 0 {
			json = append(json, ',')
		}
		json = append(json, `{"rank":`...)
		json = strconv.AppendInt(json, int64(row.Rank), 10)
		json = append(json, `,"value":`...)
		json, err = codec.AppendJSON(json, answer.Value(row))
		if err != nil {
			return nil, err
		}
		json = append(json, '}')
	}
	return append(json, "]}"...), nil
}

// IsBadMember reports whether the read of a board has failed because a member is not of the board's type.
// A reader that disagrees with the refreshers about the dataset has the same kind of error, which is not the caller's fault.
func IsBadMember(data *engine.Dataset, err error) bool {
	state := data.State.State()
	agrees := !state.KeyKnown || (state.Ranking && state.Key.Matches(data.Def.Key))
	return agrees && errors.Is(err, cachekey.ErrBadKey)
}
