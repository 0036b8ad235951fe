package admin

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A connection buffers writes without bound, so a sender bounds what is unconfirmed.
const (
	maxUnconfirmed      = 2000
	maxUnconfirmedBytes = 32 << 20
)

// Sender publishes to one exchange, and knows which messages the broker has kept.
type Sender struct {
	link      *link
	ch        *amqp.Channel
	exchange  string
	whyClosed func() error
	returned  chan amqp.Return

	unconfirmed []*amqp.DeferredConfirmation
	bytes       int
	confirmed   int
}

// Sender opens a way into the limiter. It ends with the client.
func (c *Client) Sender(ctx context.Context) (*Sender, error) {
	l, err := c.connected(ctx)
	if err != nil {
		return nil, err
	}
	return newSender(l, c.names.Exchange)
}

func newSender(l *link, exchange string) (*Sender, error) {
	ch, err := l.conn.Channel()
	if err != nil {
		return nil, err
	}
	return &Sender{
		link: l, ch: ch, exchange: exchange,
		whyClosed: watchClose(ch),
		returned:  ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed)),
	}, ch.Confirm(false)
}

// Send publishes a message, which is safe only after Flush.
func (s *Sender) Send(ctx context.Context, routingKey string, p amqp.Publishing) error {
	confirmation, err := s.ch.PublishWithDeferredConfirm(s.exchange, routingKey, true, false, p)
	if err != nil {
		return s.failure(err)
	}
	s.unconfirmed = append(s.unconfirmed, confirmation)
	s.bytes += len(p.Body)
	if len(s.unconfirmed) >= maxUnconfirmed || s.bytes >= maxUnconfirmedBytes {
		return s.Flush(ctx)
	}
	return nil
}

// Flush waits until all that was sent is in a queue.
func (s *Sender) Flush(ctx context.Context) error {
	for ; len(s.unconfirmed) > 0; s.unconfirmed = s.unconfirmed[1:] {
		confirmation, flow := s.unconfirmed[0], s.link.flowing()
		select {
		case <-confirmation.Done():
		case <-flow.Done():
			return context.Cause(flow)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if !confirmation.Acked() {
			return s.failure(errors.New("the broker refused a message"))
		}
		// An unroutable message is returned first, and then confirmed.
		if len(s.returned) > 0 {
			return fmt.Errorf("%s leads to no queue: run `rabbit-qps init`", s.exchange)
		}
		s.confirmed++
	}
	s.bytes = 0
	return nil
}

// Confirmed counts the messages known to be in a queue: always the first ones sent.
func (s *Sender) Confirmed() int { return s.confirmed }

func (s *Sender) failure(err error) error {
	if s.ch.IsClosed() {
		err = s.whyClosed()
	}
	return explain(err, "publish to "+s.exchange)
}
