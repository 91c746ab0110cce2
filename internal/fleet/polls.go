package fleet

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// pollPatience is how long a reader waits for the change feed, before it loads its keys instead.
const pollPatience = 250 * time.Millisecond

// Polls lets a reader ask the change feed for a poll, and so see every commit that came before.
// It is safe for concurrent use.
//
// A request holds its sender's name, and the time on the sender's own clock. Each consumer answers
// on the sender's channel, after a poll that began later. The answer has the refresher's name and that time,
// and lists datasets: with a + if all earlier commits are marked, and else with a -. No two clocks are compared.
type Polls struct {
	member    *Member
	bus       *notify.Bus
	start     time.Time // the times in requests count from here
	subscribe func() *notify.Subscription
	requests  *redisconn.Merger[struct{}, struct{}]

	mu       sync.Mutex
	lastSent time.Time
	answers  map[answerer]answer // the latest of each
	heard    chan struct{}       // closed at the next answer
}

// answerer is a refresher that answers for a dataset. It may be an outdated one that
// does not know so yet, and whose feed follows the tables of an earlier query.
type answerer struct{ refresher, dataset string }

// answer says whether a dataset has the marks of all commits before a time.
type answer struct {
	asked    time.Time
	followed bool
}

// PollRequest is one process's request for a poll.
type PollRequest struct{ sender, sent string }

// NewPolls returns a member's side of the requests. It uses Redis only when it is used itself.
func NewPolls(m *Member, bus *notify.Bus) *Polls {
	p := &Polls{member: m, bus: bus, start: time.Now(), answers: map[answerer]answer{}, heard: make(chan struct{})}
	p.subscribe = sync.OnceValue(func() *notify.Subscription { return bus.Subscribe(p.answerChannel(m.Name), p.hear, nil) })
	p.requests = redisconn.NewMerger(m.conn, func(ctx context.Context, _ []struct{}) ([]struct{}, error) { return nil, p.send(ctx) })
	return p
}

func (p *Polls) channel(name string) string { return p.member.conn.Channel(p.member.conn.Key(name)) }

func (p *Polls) requestChannel() string             { return p.channel("polls") }
func (p *Polls) answerChannel(sender string) string { return p.channel("polled:" + sender) }

// AwaitFeed reports whether all commits that ended before since have marked their keys in Redis,
// and this process knows of those that marked the whole dataset. It asks for a poll if it must.
func (p *Polls) AwaitFeed(ctx context.Context, d *Dataset, since time.Time) bool {
	if last := d.vouched.Load(); last.asked.After(since) {
		return last.followed
	}
	if d.MaxLag() == 0 || d.Unfollowed() || d.topic.CutOff() {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	a := p.await(limited, d, since)
	a.followed = a.followed && d.catchUp(limited)
	if ctx.Err() == nil && a.asked.After(d.vouched.Load().asked) {
		d.vouched.Store(&a)
	}
	return a.followed
}

// catchUp reports whether this process now knows of every mark of the whole dataset. Their announcements may be
// lost or late, and a failover that nobody has noticed yet may have undone the marks of single keys.
func (d *Dataset) catchUp(ctx context.Context) bool {
	confirmed, err := d.member.confirmations.Do(ctx, struct{}{})
	if err != nil || confirmed[0] == nil {
		return false
	}
	state, err := d.Poll(ctx)
	sameHistory := d.member.history.Load().digest == confirmed[0].digest // So the poll has compared that one.
	return err == nil && sameHistory && !state.markPending && d.Generation().Includes(state.Generation.Current)
}

// await returns the dataset's answer to a request that was sent after since. If ctx ends first, that is no.
func (p *Polls) await(ctx context.Context, d *Dataset, since time.Time) answer {
	refusal := answer{asked: time.Now()}
	p.subscribe().Await(ctx)
	for {
		p.mu.Lock()
		latest, heard, sent := p.latest(d), p.heard, p.lastSent.After(since)
		p.mu.Unlock()
		if latest.asked.After(since) {
			return latest
		}
		if !sent {
			if _, err := p.requests.Do(ctx, struct{}{}); err != nil {
				return refusal
			}
		}
		select {
		case <-heard:
		case <-ctx.Done():
			return refusal
		}
	}
}

// latest returns the last answer from the refreshers that have the current definition. It needs p.mu.
func (p *Polls) latest(d *Dataset) (latest answer) {
	for _, r := range d.State().Refreshers {
		if a := p.answers[answerer{r.Name, d.Name}]; a.asked.After(latest.asked) {
			latest = a
		}
	}
	return latest
}

func (p *Polls) send(ctx context.Context) error {
	now, conn := time.Now(), p.member.conn
	p.mu.Lock()
	p.lastSent = now
	p.mu.Unlock()
	request := p.member.Name + " " + strconv.FormatInt(int64(now.Sub(p.start)), 10)
	return conn.Run(ctx, conn.Publish(p.requestChannel(), p.requestChannel(), request))
}

func (p *Polls) hear(message string) {
	refresher, rest, _ := strings.Cut(message, " ")
	sent, datasets, _ := strings.Cut(rest, " ")
	asked := p.start.Add(time.Duration(redisconn.ParseInt(sent)))
	p.mu.Lock()
	defer p.mu.Unlock()
	known := len(p.answers)
	for field := range strings.FieldsSeq(datasets) {
		if from := (answerer{refresher, field[1:]}); asked.After(p.answers[from].asked) {
			p.answers[from] = answer{asked, field[0] == '+'}
		}
	}
	if len(p.answers) > known { // A new refresher may have replaced an old one.
		maps.DeleteFunc(p.answers, func(_ answerer, a answer) bool { return asked.Sub(a.asked) > time.Minute })
	}
	close(p.heard)
	p.heard = make(chan struct{})
}

// Serve has receive called with each request in the fleet; it must not block. A process calls it at most once.
func (p *Polls) Serve(receive func(PollRequest)) *notify.Subscription {
	return p.bus.Subscribe(p.requestChannel(), func(message string) {
		if sender, sent, ok := strings.Cut(message, " "); ok {
			receive(PollRequest{sender, sent})
		}
	}, nil)
}

// Answer tells the senders of requests, which are in the order of their arrival, for which datasets
// all earlier commits are marked. A request may get several answers, each for other datasets.
func (p *Polls) Answer(ctx context.Context, requests []PollRequest, followed map[string]bool) error {
	var datasets strings.Builder
	for name, yes := range followed {
		sign := " -"
		if yes {
			sign = " +"
		}
		datasets.WriteString(sign + name)
	}
	latest := map[string]string{} // by sender
	for _, r := range requests {
		latest[r.sender] = r.sent
	}
	conn := p.member.conn
	var steps []*redisconn.Step
	for sender, sent := range latest {
		steps = append(steps, conn.Publish(p.requestChannel(), p.answerChannel(sender), p.member.Name+" "+sent+datasets.String()))
	}
	return conn.Run(ctx, steps...)
}
