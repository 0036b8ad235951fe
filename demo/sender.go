package demo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// sender publishes an act's messages.
type sender struct {
	r           *run
	throttled   bool
	ch          *amqp.Channel
	unconfirmed []*amqp.DeferredConfirmation
	sent        int
}

// openSender leaves its channel to be closed with the connection, which cannot hang.
func (r *run) openSender(a act) (*sender, error) {
	ch, err := r.publisher.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	return &sender{r: r, throttled: a.throttled, ch: ch}, err
}

func (s *sender) send(m *message, id int, label string) error {
	r := s.r
	p := amqp.Publishing{MessageId: strconv.Itoa(id), Priority: m.priority, Headers: amqp.Table{}, Body: fmt.Appendf(nil, "%-*s", m.size, label)}
	maps.Copy(p.Headers, m.headers)
	if m.key != "" {
		p.Headers["qps-key"] = r.name(m.key)
	}
	if m.expiration > 0 {
		p.Expiration = strconv.FormatInt(m.expiration.Milliseconds(), 10)
	}
	if m.size > 0 {
		p.DeliveryMode = amqp.Persistent
	}
	exchange, routingKey := "", m.routingKey
	if m.queue != "" {
		routingKey = r.name(m.queue)
	}
	if r.demo.exchange != "" {
		exchange = r.name(r.demo.exchange)
	}
	if s.throttled {
		if exchange != "" {
			p.Headers["qps-exchange"] = exchange
		}
		exchange = r.sidecar.names.Exchange
	}
	confirmation, err := s.ch.PublishWithDeferredConfirm(exchange, routingKey, false, false, p)
	if err != nil {
		return fmt.Errorf("cannot publish: %w", err)
	}
	s.unconfirmed = append(s.unconfirmed, confirmation)
	s.sent++
	return nil
}

func (s *sender) flush() error {
	for ; len(s.unconfirmed) > 0; s.unconfirmed = s.unconfirmed[1:] {
		ctx, cancel := context.WithTimeout(s.r.ctx, patience)
		kept, err := s.unconfirmed[0].WaitContext(ctx)
		cancel()
		switch {
		case s.r.ctx.Err() != nil:
			return s.r.ctx.Err()
		case err != nil:
			return errors.New("the broker does not confirm the demo's messages: check it for a memory or disk alarm")
		case !kept:
			return errors.New("the broker refused one of the demo's messages: check its policies, and the account's write permission")
		}
	}
	return nil
}
