package standings

import (
	"strconv"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/codec"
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
