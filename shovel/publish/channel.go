package publish

import (
	"bytes"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	longestName = 255
	// writesPerTurn keeps a burst from delaying the outcomes of earlier messages.
	writesPerTurn = 256
	// returnsBuffer is generous, since the library drops a return that has waited 5 s for room.
	returnsBuffer = 1024
)

// channel is a channel in confirm mode and the messages that wait on it.
type channel[T any] struct {
	// open is nil until the broker has opened it, and again after a close.
	open    *amqp.Channel
	wanted  bool
	returns chan amqp.Return
	// unsent waits to be written, and sent for its confirms. Both are oldest first.
	unsent, sent []*Message[T]
	// nextReturn is the index in sent at which the search for a returned message starts.
	nextReturn int
}

// change says that a channel has opened or, with an error, that it has closed.
type change[T any] struct {
	of      *channel[T]
	open    *amqp.Channel
	returns chan amqp.Return
	err     error
}

// watch opens a channel and reports on it. Run never waits for the broker itself, since it must keep reading returns.
func (p *Publisher[T]) watch(c *channel[T]) {
	report := func(news change[T]) {
		select {
		case p.changes <- news:
		case <-p.stopped:
		}
	}
	ch, closed, err := openChannel(p.conn, func(ch *amqp.Channel) error { return ch.Confirm(false) })
	if err != nil {
		report(change[T]{of: c, err: err})
		return
	}
	returns := ch.NotifyReturn(make(chan amqp.Return, returnsBuffer))
	report(change[T]{of: c, open: ch, returns: returns})
	select {
	case why := <-closed:
		report(change[T]{of: c, err: closeError(why)})
	case <-p.stopped:
		go func() { _ = ch.Close() }()
		// Unread returns would hold up the whole connection.
		for range returns {
		}
	}
}

func (p *Publisher[T]) changed(news change[T]) error {
	c := news.of
	if news.err == nil {
		c.open, c.returns = news.open, news.returns
		return nil
	}
	p.collect(c, true)
	why := refusalIn(news.err)
	if why == nil || len(c.sent) == 0 {
		return news.err
	}
	sent, unsent := c.sent, c.unsent
	*c = channel[T]{}
	// The broker does not say which message it was. Probes find a bad route, and
	// the limit a bad size. Anything else is found by sending the messages alone.
	tooLarge := p.learnLimit(why)
	badContent := why.Code == amqp.PreconditionFailed && !tooLarge
	for _, m := range sent {
		m.alone, m.interrupted = m.interrupted || badContent, true
	}
	again := append(sent, unsent...)
	for _, m := range again {
		// Marked as probing, none is enqueued before its turn below.
		m.channel, m.confirm, m.returned, m.probing = nil, nil, false, true
		delete(p.probes.passed, m.To)
	}
	if len(sent) == 1 && !tooLarge {
		p.answer(again[0], Forbidden, why.Reason)
		again = again[1:]
	}
	for _, m := range again {
		p.admit(m, time.Now())
	}
	return nil
}

func (p *Publisher[T]) write(c *channel[T]) {
	if len(c.unsent) > 0 && !c.wanted && p.allowed() {
		c.wanted = true
		go p.watch(c)
	}
	for n := 0; c.open != nil && len(c.unsent) > 0; n++ {
		if n == writesPerTurn {
			select {
			case p.inbox.Ready <- struct{}{}: // Run comes straight back.
			default:
			}
			return
		}
		m := c.unsent[0]
		if len(c.sent) > 0 && (m.alone || c.sent[0].alone) || !p.allowed() {
			return
		}
		// The broker returns a direct reply even when it has delivered it.
		mandatory := !strings.HasPrefix(m.To.RoutingKey, "amq.rabbitmq.reply-to.")
		confirm, err := c.open.PublishWithDeferredConfirm(m.To.Exchange, m.To.RoutingKey, mandatory, false, m.Content)
		if err != nil && m.Content.Headers.Validate() == nil {
			return // The channel is closing, and watch will say why.
		}
		c.unsent = dropFirst(c.unsent, 1)
		if err != nil {
			p.answer(m, Forbidden, err.Error())
			continue
		}
		m.confirm, c.sent = confirm, append(c.sent, m)
		p.builtIn.readReturns()
		p.deletable.readReturns()
	}
}

// dropFirst keeps the memory of a list that it empties, so that a quiet stream allocates none.
func dropFirst[E any](list []E, n int) []E {
	clear(list[:n])
	if n == len(list) {
		return list[:0]
	}
	return list[n:]
}

func (c *channel[T]) oldestConfirm() <-chan struct{} {
	if len(c.sent) == 0 || c.open.IsClosed() {
		return nil
	}
	return c.sent[0].confirm.Done()
}

// collect answers the messages that have their confirm: the oldest ones, or all.
func (p *Publisher[T]) collect(c *channel[T], all bool) {
	seen := 0
	for ; seen < len(c.sent); seen++ {
		m := c.sent[seen]
		if outcome, known := c.outcomeOf(m); known {
			c.sent[seen] = nil
			p.answer(m, outcome, "")
		} else if !all {
			break
		}
	}
	if all {
		c.sent, c.nextReturn = slices.DeleteFunc(c.sent, func(m *Message[T]) bool { return m == nil }), 0
	} else {
		c.sent, c.nextReturn = dropFirst(c.sent, seen), max(0, c.nextReturn-seen)
	}
}

func (c *channel[T]) outcomeOf(m *Message[T]) (outcome Outcome, known bool) {
	select {
	case <-m.confirm.Done():
	default:
		return 0, false
	}
	// A return comes before its confirm, so it is there by now.
	c.readReturns()
	switch {
	case !m.confirm.Acked():
		// A close looks like a nack of everything.
		return Refused, !c.open.IsClosed()
	case m.returned:
		return Returned, true
	default:
		return Confirmed, true
	}
}

func (c *channel[T]) readReturns() {
	for len(c.returns) > 0 {
		c.noteReturn(<-c.returns, true)
	}
}

// noteReturn finds the message by its content, since a return carries no tag.
// Returns come in the order of publishing, so the search starts after the last.
func (c *channel[T]) noteReturn(r amqp.Return, open bool) {
	if !open {
		c.returns = nil
		return
	}
	match := -1
	for n := range c.sent {
		i := (c.nextReturn + n) % len(c.sent)
		m := c.sent[i]
		if m == nil || m.returned || m.To != (header.Route{Exchange: r.Exchange, RoutingKey: r.RoutingKey}) || !bytes.Equal(m.Content.Body, r.Body) {
			continue
		}
		// The broker may have changed the headers, so a match without them is second best.
		same := m.Content.MessageId == r.MessageId && m.Content.CorrelationId == r.CorrelationId &&
			m.Content.Timestamp.Unix() == r.Timestamp.Unix() && maps.EqualFunc(m.Content.Headers, r.Headers, reflect.DeepEqual)
		if same || match < 0 {
			match = i
		}
		if same {
			break
		}
	}
	if match >= 0 {
		c.sent[match].returned, c.nextReturn = true, match+1
	}
}

// refusalIn returns the broker's reason for closing a channel, or nil if the connection failed.
func refusalIn(err error) *amqp.Error {
	if why, ok := errors.AsType[*amqp.Error](err); ok && why.Server && why.Recover {
		return why
	}
	return nil
}

// closeError is for what NotifyClose gives, which is nil after a polite close.
func closeError(why *amqp.Error) error {
	if why == nil {
		return amqp.ErrClosed
	}
	return why
}
