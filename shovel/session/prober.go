package session

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	probeChannels = 2
	// When a quorum queue takes countTimeout to answer, the broker calls it empty and unused.
	countTimeout = 250 * time.Millisecond
	countTries   = 4
)

// ErrUncounted means that a queue exists, but its length is not known.
var ErrUncounted = errors.New("the broker is too slow to count its messages")

// Prober makes requests on channels that a refusal may close. It is safe for concurrent use.
type Prober struct {
	conn *wire.Conn
	// idle has a place for each channel; nil until it is needed.
	idle chan *amqp.Channel
}

func newProber(conn *wire.Conn) *Prober {
	p := &Prober{conn: conn, idle: make(chan *amqp.Channel, probeChannels)}
	for range probeChannels {
		p.idle <- nil
	}
	return p
}

// With lends a channel.
func (p *Prober) With(ask func(*amqp.Channel) error) (err error) {
	ch := <-p.idle
	defer func() { p.idle <- ch }()
	if ch == nil || ch.IsClosed() {
		if ch, err = p.conn.Channel(); err != nil {
			return err
		}
	}
	return ask(ch)
}

// Inspect is current, but its count leaves out unacknowledged messages, and is 0
// for a quorum queue with no leader.
func (p *Prober) Inspect(name string) (q amqp.Queue, err error) {
	for range countTries {
		var took time.Duration
		err = p.With(func(ch *amqp.Channel) error {
			began := time.Now()
			q, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
			took = time.Since(began)
			return err
		})
		if err != nil || q.Messages+q.Consumers > 0 || took < countTimeout {
			return q, err
		}
	}
	return amqp.Queue{}, ErrUncounted
}

// Delete removes a queue with all that it holds. One that is gone is no error.
func (p *Prober) Delete(name string) error {
	err := p.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
	if wire.RefusedWith(err, amqp.NotFound) {
		return nil
	}
	return err
}
