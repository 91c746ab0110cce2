package feed

import (
	"testing"
	"time"
)

func TestTheTimeToJoinIsNoBacklog(t *testing.T) {
	began := time.Now()
	s := &stint{follower: &follower{patience: time.Second}, began: began}
	b := s.gather([]*round{{ended: began.Add(-time.Minute)}, {ended: began.Add(time.Millisecond)}})
	if !s.waiting.Equal(began) || !b.deadline.Equal(began.Add(time.Second)) {
		t.Errorf("the backlog is %v older than the stint, and must be gone %v after its start", began.Sub(s.waiting), b.deadline.Sub(began))
	}
}
