package worker

import (
	"context"
	"sync"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
)

// pollRequests holds the readers' requests for a poll until the consumer takes them.
type pollRequests struct {
	process *engine.Process
	arrived chan struct{}

	mu      sync.Mutex
	open    bool // this process is draining the outbox; otherwise another one answers
	waiting []fleet.PollRequest
}

func newPollRequests(process *engine.Process) *pollRequests {
	return &pollRequests{process: process, arrived: make(chan struct{}, 1)}
}

// accept makes receive keep requests, until stop is called.
func (p *pollRequests) accept() (stop func()) {
	set := func(open bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.open, p.waiting = open, nil
	}
	set(true)
	return func() { set(false) }
}

func (p *pollRequests) receive(request fleet.PollRequest) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.open {
		return
	}
	p.waiting = append(p.waiting, request)
	select {
	case p.arrived <- struct{}{}:
	default:
	}
}

func (p *pollRequests) Arrived() <-chan struct{} { return p.arrived }

func (p *pollRequests) Take() feed.Answer {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.arrived:
	default:
	}
	if len(p.waiting) == 0 {
		return nil
	}
	answers := &pollAnswers{process: p.process, requests: p.waiting}
	p.waiting = nil
	return answers.add
}

// pollAnswers sends the answers to some requests. Those that come while it is sending share the next message.
type pollAnswers struct {
	process  *engine.Process
	requests []fleet.PollRequest

	mu      sync.Mutex
	unsent  map[string]bool
	sending bool
}

func (a *pollAnswers) add(dataset string, followed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsent == nil {
		a.unsent = map[string]bool{}
	}
	a.unsent[dataset] = followed
	if tasks := a.process.Conn.Tasks; !a.sending {
		a.sending = true
		tasks.Go(func() { a.send(tasks.Context()) })
	}
}

// send ignores errors, since a reader that hears nothing loads its keys.
func (a *pollAnswers) send(ctx context.Context) {
	for followed := a.take(); followed != nil; followed = a.take() {
		_ = a.process.Polls.Answer(ctx, a.requests, followed)
	}
}

func (a *pollAnswers) take() map[string]bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	followed := a.unsent
	a.unsent, a.sending = nil, followed != nil
	return followed
}
