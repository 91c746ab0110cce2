package gateway

import (
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// Source reads one dataset for the gateway. It lives as long as its client.
type Source struct {
	data *engine.Dataset
	// A ranking has only boards, and any other dataset only values.
	values *reader.Reader[string, codec.Raw]
	boards board.Read
}

// OpenValues returns the source of a dataset that is no ranking.
func OpenValues(client *reader.Client, def dataset.Source) (Source, error) {
	values, err := seal.Open(client).ForAny(def)
	if err != nil {
		return Source{}, err
	}
	return Source{data: seal.Open(values), values: values}, nil
}

// OpenBoards returns the source of a ranking.
func OpenBoards(client *reader.Client, def dataset.Source) (Source, error) {
	envelopes, boards, err := seal.Open(client).ForBoards(def, renderBoard)
	if err != nil {
		return Source{}, err
	}
	return Source{data: seal.Open(envelopes), boards: boards}, nil
}

// Data returns the parts behind the source.
func (s Source) Data() *engine.Dataset { return s.data }

func (s Source) isRanking() bool { return s.boards != nil }
