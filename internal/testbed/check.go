package testbed

import (
	"reflect"
	"sync"
	"testing"
)

// Equal ends the test unless got is want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Start runs call in the background, and returns a function that waits for its result.
func Start[T any](call func() (T, error)) func() (T, error) {
	result := sync.OnceValues(call)
	go result() //nolint:errcheck // the caller asks again
	return result
}
