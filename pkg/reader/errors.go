package reader

import (
	"context"
	"errors"
	"fmt"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Every error of a read matches one of these, or context.Canceled, under errors.Is.
var (
	// ErrNotFound means that the id has no row.
	ErrNotFound = dataset.ErrNotFound
	// ErrUnavailable means that there is no value to serve and none could be loaded in time.
	ErrUnavailable = dataset.ErrUnavailable
	// ErrBadKey means that the key or the number of keys is past its limit, or that the key is not of the type that the refreshers use.
	ErrBadKey = dataset.ErrBadKey
	// ErrSchema means that the value does not fit the reader's type. The error names the field.
	ErrSchema = dataset.ErrSchema
)

var (
	errRanking    = fmt.Errorf("%w: the dataset is a ranking; read it with package ranking", ErrBadKey)
	errNotRanking = fmt.Errorf("%w: the dataset is not a ranking; give it one, or read it with package reader", ErrBadKey)
)

// classify makes a failure match exactly one of the errors above.
func classify(err error) error {
	switch {
	case errors.Is(err, ErrNotFound):
		// A loader may pass on the ErrNotFound of another read, which does not mean that this key is absent.
		return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, ErrBadKey), errors.Is(err, ErrSchema), errors.Is(err, ErrUnavailable):
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// readError says which read has failed.
func (r *Reader[K, V]) readError(id string, cause error) error {
	return fmt.Errorf("read %s %q: %w", r.name, id, load.ReadError{Err: cause})
}

// lacksRoom reports whether a read failed only because of its call's account. It then
// gets no old value, or a call that is too large would get those for ever.
func lacksRoom(err error) bool {
	return errors.Is(err, memory.ErrFull) || errors.Is(err, memory.ErrPastLimit)
}

// waitError returns the error of a wait for a load. It matches a context's error only
// if the caller's own context has ended.
func (r *Reader[K, V]) waitError(caller context.Context, err error) error {
	switch {
	case caller.Err() != nil:
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no load within the timeout of %v", r.data.Loader.Timeout())
	case errors.Is(err, context.Canceled):
		return errors.New(err.Error())
	}
	return err
}

// checkKey fails if the client is closed, or if the refreshers' key is not
// ours: the same id would then mean another row.
func (r *Reader[K, V]) checkKey() error {
	if r.client.closed.Load() {
		return classify(background.ErrClosed)
	}
	if r.fake != nil {
		return nil
	}
	state := r.data.State.State()
	switch {
	case state == r.matched.Load():
		return nil
	case !state.KeyKnown || (len(state.Refreshers) == 0 && r.data.Loader.CanLoad()):
	case !state.Key.Matches(r.keys.Shape):
		return fmt.Errorf("%w: this reader's key is (%s), and the refreshers' is (%s)", ErrBadKey, r.keys.Shape, state.Key)
	case state.Ranking && !r.ranked:
		return errRanking
	case r.ranked && !state.Ranking:
		return errNotRanking
	}
	r.matched.Store(state)
	return nil
}
