package standings

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// badMemberError is the error of a question whose member is not of the board's type.
type badMemberError struct{ error }

// IsBadMember reports whether a read has failed because a member is not of the board's type.
func IsBadMember(err error) bool {
	_, is := errors.AsType[badMemberError](err)
	return is
}

// Open returns the parts behind a ranking, and the function that answers questions about its boards.
func Open(client *reader.Client, def dataset.Source, decode board.Decoder) (*engine.Dataset, board.Read, error) {
	envelopes, read, err := seal.Open(client).ForBoards(def, decode)
	if err != nil {
		return nil, nil, err
	}
	data := seal.Open(envelopes)
	agrees := func(s *fleet.State) bool { return !s.KeyKnown || (s.Ranking && s.Key.Matches(data.Def.Key)) }
	return data, func(ctx context.Context, id string, q board.Question) (board.Result, error) {
		before := data.State.State()
		found, err := read(ctx, id, q)
		// A read also has this error while the refreshers define the dataset otherwise, which is not the caller's fault.
		if errors.Is(err, reader.ErrBadKey) && agrees(before) && agrees(data.State.State()) {
			err = badMemberError{err}
		}
		return found, err
	}, nil
}
