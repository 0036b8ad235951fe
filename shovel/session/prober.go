package shovel

import (
	"errors"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	probeChannels = 16
	// believedFor is how long it is remembered whether a destination exists.
	believedFor = 100 * time.Millisecond
	// When a quorum queue takes countTimeout to answer, the broker calls it empty and unused.
	countTimeout = 250 * time.Millisecond
	countTries   = 4
)

// prober asks about queues, on channels that a refusal may close. It is safe
// for concurrent use.
type prober struct {
	c *session
	// idle has a place for each channel; nil until it is needed.
	idle chan *amqp.Channel

	mu            sync.Mutex
	found         map[string]bool
	believedUntil time.Time
	warned        sync.Once
}

func newProber(c *session) *prober {
	p := &prober{c: c, idle: make(chan *amqp.Channel, probeChannels)}
	for range probeChannels {
		p.idle <- nil
	}
	return p
}

func (p *prober) with(ask func(*amqp.Channel) error) (err error) {
	ch := <-p.idle
	defer func() { p.idle <- ch }()
	if ch == nil || ch.IsClosed() {
		if ch, err = p.c.consume.Channel(); err != nil {
			return err
		}
	}
	return ask(ch)
}

var errUncounted = errors.New("the broker is too slow to count its messages")

// ask is one passive declare, and how long the broker took over it.
func (p *prober) ask(name string) (q amqp.Queue, took time.Duration, err error) {
	err = p.with(func(ch *amqp.Channel) error {
		began := time.Now()
		q, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		took = time.Since(began)
		return err
	})
	return q, took, err
}

// inspect is current, but its count leaves out unacknowledged messages, and is 0
// for a quorum queue with no leader.
func (p *prober) inspect(name string) (amqp.Queue, error) {
	for range countTries {
		if q, took, err := p.ask(name); err != nil || q.Messages+q.Consumers > 0 || took < countTimeout {
			return q, err
		}
	}
	return amqp.Queue{}, errUncounted
}

// ready counts a destination's ready messages. A missing one has none, so that
// its messages go on to be dead letters.
func (p *prober) ready(name string) int {
	q, err := p.inspect(name)
	if errors.Is(err, errUncounted) {
		return math.MaxInt32
	}
	if wire.RefusedWith(err, amqp.AccessRefused) || wire.RefusedWith(err, amqp.ResourceLocked) {
		p.warned.Do(func() {
			p.c.log.Warn("qps-max-ready has no effect on a queue that rabbit-qps may not inspect", "queue", name, "cause", err)
		})
	}
	return q.Messages
}

func (p *prober) exists(name string) bool {
	_, _, err := p.ask(name)
	return !wire.RefusedWith(err, amqp.NotFound)
}

// existedLately is exists for a question that comes with every message.
func (p *prober) existedLately(name string) bool {
	p.mu.Lock()
	if time.Now().After(p.believedUntil) {
		p.found = map[string]bool{}
	}
	found, known := p.found[name]
	p.mu.Unlock()
	if known || name == "" {
		return found
	}
	began := time.Now()
	found = p.exists(name)
	p.mu.Lock()
	defer p.mu.Unlock()
	if took := time.Since(began); len(p.found) == 0 || took > believedFor {
		// A slow answer is believed for longer, so that ingress is not for ever waiting on it.
		p.believedUntil = time.Now().Add(max(believedFor, 10*took))
	}
	p.found[name] = found
	return found
}
