package shovel

import (
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	probeChannels = 16
	// believedFor is how long it is remembered whether a destination exists.
	believedFor = 100 * time.Millisecond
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

// inspect is current, but its count leaves out unacknowledged messages.
func (p *prober) inspect(name string) (q amqp.Queue, err error) {
	err = p.with(func(ch *amqp.Channel) error {
		q, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	return q, err
}

// ready counts a destination's ready messages. A missing one has none, so that
// its messages go on to be dead letters.
func (p *prober) ready(name string) int {
	q, err := p.inspect(name)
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

// errHeld means that a queue has a consumer, whose messages no count shows. A quorum
// queue leaves them with a cancelled consumer even when that consumer's node has died.
var errHeld = errors.New("a consumer may still hold some of its messages")

// deleteIfEmpty reports whether the queue is gone. The caller must hold the
// lease, and have no message of the queue in flight. It uses the connection that
// ownership depends on, so an owner that has been replaced cannot delete.
func (p *prober) deleteIfEmpty(name string, quorum bool) (bool, error) {
	q, err := p.inspect(name)
	if q.Messages > 0 {
		return false, nil
	}
	if q.Consumers > 0 {
		return false, errHeld
	}
	if err == nil {
		err = p.with(func(ch *amqp.Channel) error {
			// A quorum queue answers these conditions by closing the connection.
			_, err := ch.QueueDelete(name, !quorum, !quorum, false)
			return err
		})
	}
	switch {
	case refusedWith(err, amqp.PreconditionFailed):
		return false, nil
	case refusedWith(err, amqp.NotFound):
		return true, nil
	}
	return err == nil, err
}
