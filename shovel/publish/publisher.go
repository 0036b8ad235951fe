// Package publish is a confirming publisher that keeps bad messages from harming good ones.
//
// RabbitMQ answers a bad publish by closing the channel, which loses the confirms
// of the messages before it, and those must then be repeated. So a route or a body
// size that is not known to be good is first probed on a channel of its own.
//
// An exchange can still be deleted while it is in use. Exchanges that clients can
// delete therefore share one channel, and the built-in ones have another.
package publish

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/mailbox"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// Outcome is the broker's answer to a publish.
type Outcome uint8

const (
	// Confirmed means that the broker has taken the message.
	Confirmed Outcome = iota
	// Refused is a nack, as from a full queue.
	Refused
	// Returned means that the message reached no queue.
	Returned
	// Forbidden means that the broker closes the channel on such a message.
	Forbidden
	// TooLarge means that the body is over the broker's max_message_size.
	TooLarge
)

// pollEvery is how often a busy publisher looks at the lease, and for confirms that came out of order.
const pollEvery = 10 * time.Millisecond

// Message belongs to the publisher from Send until it is passed to done.
type Message[T any] struct {
	To      header.Route
	Content amqp.Publishing
	// Key, unless empty, keeps the messages that share it in the order of Send.
	Key string
	// Tag is the caller's own.
	Tag     T
	Outcome Outcome
	// Reason explains Forbidden and TooLarge.
	Reason string

	progress[T]
}

type progress[T any] struct {
	// previous and next link the unanswered messages of a key.
	previous, next *Message[T]
	probing        bool
	// channel is nil until the message has joined one's queue.
	channel  *channel[T]
	confirm  *amqp.DeferredConfirmation
	returned bool
	// interrupted is set once a channel has closed on the message. One that goes
	// alone shares its channel with no other, so that a close can be laid to it.
	interrupted, alone bool
}

// Publisher publishes with confirms on at most three channels, which it opens when it needs them.
type Publisher[T any] struct {
	conn    *wire.Conn
	allowed func() bool
	done    func([]*Message[T])
	inbox   *mailbox.Mailbox[*Message[T]]
	maxBody atomic.Int64
	// stopped is closed when Run returns.
	stopped chan struct{}

	// The rest belongs to Run.
	builtIn, deletable channel[T]
	changes            chan change[T]
	probes             probes[T]
	// last is each key's newest unanswered message.
	last       map[string]*Message[T]
	unanswered int
	answered   []*Message[T]
}

// New returns a publisher that writes only while allowed is true. It passes each
// answered message to done, which may keep the slice and must not block.
func New[T any](conn *wire.Conn, allowed func() bool, done func([]*Message[T])) *Publisher[T] {
	return &Publisher[T]{
		conn: conn, allowed: allowed, done: done, inbox: mailbox.New[*Message[T]](), stopped: make(chan struct{}),
		changes: make(chan change[T]), probes: newProbes[T](), last: map[string]*Message[T]{},
	}
}

// Send never blocks, and any goroutine may call it. A message may be sent again after its outcome.
func (p *Publisher[T]) Send(m *Message[T]) { p.inbox.Put(m) }

// MaxBody is the broker's max_message_size once a refusal has told it, and until then 0.
func (p *Publisher[T]) MaxBody() int { return int(p.maxBody.Load()) }

// Run publishes until the context ends, when it returns nil, or the connection
// fails. Messages that are unanswered by then get no outcome. Call it once.
func (p *Publisher[T]) Run(ctx context.Context) error {
	defer close(p.stopped)
	go p.probes.prober.run(p.conn, p.stopped)
	lost := p.conn.NotifyClose(make(chan *amqp.Error, 1))
	poll, polling := time.NewTimer(pollEvery), true
	defer poll.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case why := <-lost:
			err = closeError(why)
		case <-p.inbox.Ready:
			p.accept(p.inbox.Take())
		case c := <-p.changes:
			err = p.changed(c)
		case result := <-p.probes.prober.results:
			err = p.probed(result)
		case r, ok := <-p.builtIn.returns:
			p.builtIn.noteReturn(r, ok)
		case r, ok := <-p.deletable.returns:
			p.deletable.noteReturn(r, ok)
		case <-p.builtIn.oldestConfirm():
			p.collect(&p.builtIn, false)
		case <-p.deletable.oldestConfirm():
			p.collect(&p.deletable, false)
		case <-poll.C:
			polling = false
			p.collect(&p.builtIn, true)
			p.collect(&p.deletable, true)
		}
		if err == nil {
			p.probeNext()
			p.write(&p.builtIn)
			p.write(&p.deletable)
		}
		if len(p.answered) > 0 {
			p.done(p.answered)
			p.answered = nil
		}
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("publishing: %w", err)
		}
		if !polling && p.unanswered > 0 {
			polling = true
			poll.Reset(pollEvery)
		}
	}
}

func (p *Publisher[T]) accept(messages []*Message[T]) {
	now := time.Now()
	p.unanswered += len(messages)
	for _, m := range messages {
		if m.Key != "" {
			if m.previous = p.last[m.Key]; m.previous != nil {
				m.previous.next = m
			}
			p.last[m.Key] = m
		}
		p.admit(m, now)
	}
}

// admit answers a message that cannot be published, probes a doubtful one, and lets any other go.
func (p *Publisher[T]) admit(m *Message[T], now time.Time) {
	size, limit := len(m.Content.Body), p.MaxBody()
	m.probing = false
	switch {
	case limit > 0 && size > limit:
		p.answer(m, TooLarge, fmt.Sprintf("its body of %d bytes is over the broker's max_message_size of %d", size, limit))
	case max(len(m.To.Exchange), len(m.To.RoutingKey)) > longestName:
		p.answer(m, Forbidden, fmt.Sprintf("its exchange or routing key is longer than %d bytes", longestName))
	case size > max(limit, p.probes.largestPassed):
		p.probes.await(sizeProbe, m)
	case !p.probes.trusts(m.To, now):
		p.probes.await(m.To, m)
	default:
		p.enqueue(m)
	}
}

// enqueue puts a message on a channel unless it must wait for an earlier one of
// its key, and then those that waited for it. Order holds only within a channel,
// so all that a key has in flight is on the same one.
func (p *Publisher[T]) enqueue(m *Message[T]) {
	for ; m != nil && m.channel == nil && !m.probing; m = m.next {
		c := &p.deletable
		if isBuiltIn(m.To.Exchange) {
			c = &p.builtIn
		}
		if m.previous != nil && m.previous.channel != c {
			return
		}
		m.channel, c.unsent = c, append(c.unsent, m)
	}
}

// isBuiltIn reports whether no client can delete the exchange.
func isBuiltIn(exchange string) bool { return exchange == "" || strings.HasPrefix(exchange, "amq.") }

func (p *Publisher[T]) answer(m *Message[T], outcome Outcome, reason string) {
	previous, next := m.previous, m.next
	if previous != nil {
		previous.next = next
	}
	switch {
	case next != nil:
		next.previous = previous
	case previous != nil:
		p.last[m.Key] = previous
	default:
		delete(p.last, m.Key)
	}
	m.Outcome, m.Reason, m.progress = outcome, reason, progress[T]{}
	p.unanswered--
	p.answered = append(p.answered, m)
	p.enqueue(next)
}
