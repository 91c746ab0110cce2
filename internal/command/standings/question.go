// Package standings reads the questions that the command and the gateway take about a board, and writes their answers.
package standings

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/everwarm/everwarm/internal/board"
)

// The names of the options, as flags and as the parameters of a URL.
const (
	Offset = "offset"
	Limit  = "limit"
	Member = "member"
	Around = "around"
)

// Options returns the names of all the options.
func Options() []string { return []string{Offset, Limit, Member, Around} }

// Refuse fails if the read of a dataset that is no ranking has one of the options.
func Refuse(dataset string, options url.Values) error {
	for _, name := range Options() {
		if len(options[name]) > 0 {
			return fmt.Errorf("%s is only for rankings, and dataset %q is not one", name, dataset)
		}
	}
	return nil
}

// Parse returns the question that some options ask. Only the board knows the type of its members, so they stay text.
func Parse(options url.Values) (board.Question, error) {
	members := options[Member]
	switch {
	case len(options[Around]) > 0 && len(members) != 1:
		return board.Question{}, fmt.Errorf("around needs exactly one member, and has %d", len(members))
	case len(members) == 0:
		return parsePage(options)
	case len(options[Offset]) > 0 || len(options[Limit]) > 0:
		return board.Question{}, errors.New("member does not go with offset or limit; for the rows near a member, use around")
	case len(options[Around]) == 0:
		return board.Among(members...)
	}
	n, err := number(options, Around, 0)
	if err != nil {
		return board.Question{}, err
	}
	return board.Around(members[0], n)
}

func parsePage(options url.Values) (board.Question, error) {
	offset, err := number(options, Offset, 0)
	if err != nil {
		return board.Question{}, err
	}
	limit, err := number(options, Limit, board.DefaultLimit)
	if err != nil {
		return board.Question{}, err
	}
	return board.Page(offset, limit)
}

// number returns the value of an option that may be given once.
func number(options url.Values, name string, byDefault int) (int, error) {
	texts := options[name]
	switch {
	case len(texts) == 0:
		return byDefault, nil
	case len(texts) > 1:
		return 0, fmt.Errorf("%s is given more than once", name)
	}
	n, err := strconv.Atoi(texts[0])
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s: %.60q is out of range", name, texts[0])
	case err != nil:
		return 0, fmt.Errorf("%s: %.60q is not a whole number", name, texts[0])
	}
	return n, nil
}
