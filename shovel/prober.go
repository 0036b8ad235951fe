package shovel

import (
	"errors"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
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

	mu      sync.Mutex
	found   map[string]bool
	foundAt time.Time
	warned  sync.Once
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

// inspect is current, but its count leaves out unacknowledged messages.
func (p *prober) inspect(name string) (q amqp.Queue, err error) {
	for range countTries {
		var took time.Duration
		err = p.with(func(ch *amqp.Channel) error {
			began := time.Now()
			q, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
			took = time.Since(began)
			return err
		})
		if err != nil || q.Messages+q.Consumers > 0 || took < countTimeout {
			return q, err
		}
	}
	return q, errUncounted
}

// ready counts a destination's ready messages. A missing one has none, so that
// its messages go on to be dead letters.
func (p *prober) ready(name string) int {
	q, err := p.inspect(name)
	if errors.Is(err, errUncounted) {
		return math.MaxInt32
	}
	if refusedWith(err, amqp.AccessRefused) || refusedWith(err, amqp.ResourceLocked) {
		p.warned.Do(func() {
			p.c.log.Warn("qps-max-ready has no effect on a queue that rabbit-qps may not inspect", "queue", name, "cause", err)
		})
	}
	return q.Messages
}

func (p *prober) exists(name string) bool {
	p.mu.Lock()
	if time.Since(p.foundAt) > believedFor {
		p.found, p.foundAt = map[string]bool{}, time.Now()
	}
	found, known := p.found[name]
	p.mu.Unlock()
	if !known && name != "" {
		_, err := p.inspect(name)
		found = !refusedWith(err, amqp.NotFound)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.found[name] = found
	}
	return found
}
