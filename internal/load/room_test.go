package load

import (
	"context"
	"testing"

	"github.com/everwarm/everwarm/internal/memory"
)

func TestALoaderThatWaitsForALoadHoldsNoRoom(t *testing.T) {
	gate := memory.NewGate(10)
	r := &room{gate: gate}
	if err := r.enter(t.Context(), 10); err != nil || gate.TryEnter(1) {
		t.Fatalf("the batch does not hold the room: %v", err)
	}
	leaveRoom(context.WithValue(t.Context(), roomKey{}, r))
	if !gate.TryEnter(10) {
		t.Error("the batch still holds room")
	}
	if r.leave(); gate.TryEnter(1) {
		t.Error("the batch has given its room back twice")
	}
}
