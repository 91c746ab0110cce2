package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/everwarm/everwarm/internal/memory"
)

// idBytes is what the work on one id takes, beside its text and its value.
const idBytes = 1 << 10

var errWait = errors.New("only a refresh takes wait")

const exampleBody = `{"ids": ["1"]}`

// requestBody is the body of a POST.
type requestBody struct {
	IDs  []jsonID `json:"ids"`
	Wait bool     `json:"wait"`
}

// jsonID is an id written as a string, or as a number.
type jsonID string

func (id *jsonID) UnmarshalJSON(data []byte) error {
	switch first := data[0]; {
	case first == '"':
		return json.Unmarshal(data, (*string)(id))
	case first == '-' || (first >= '0' && first <= '9'):
		*id = jsonID(data)
		return nil
	}
	return errors.New("an id is a string or a number")
}

func readBody(w http.ResponseWriter, r *http.Request) (body requestBody, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	if err == nil && decoder.More() {
		err = errors.New("more follows the first object")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return body, fmt.Errorf("the body is not JSON such as %s: %w", exampleBody, err)
	}
	return body, nil
}

// checkCount refuses a request with no ids or too many.
func checkCount(ids int, example string) error {
	switch {
	case ids == 0:
		return fmt.Errorf("no id is given; write them as in %s", example)
	case ids > maxIDs:
		return fmt.Errorf("%d ids in one request, and the limit is %d", ids, maxIDs)
	}
	return nil
}

// refuseRequest answers a request whose ids could not be taken.
func refuseRequest(w http.ResponseWriter, err error) {
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		sendError(w, http.StatusRequestEntityTooLarge, "the body is larger than the limit of 1 MB")
	case errors.Is(err, memory.ErrFull):
		sendError(w, http.StatusServiceUnavailable, errBusy.Error())
	default:
		sendError(w, http.StatusBadRequest, err.Error())
	}
}
