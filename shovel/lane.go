package shovel

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// outcome is the broker's answer to a publish.
type outcome uint8

const (
	confirmed outcome = iota
	// refused is a nack: a queue is full.
	refused
	// returned means that it reached no queue.
	returned
	// forbidden means that it closed the channel.
	forbidden
)

// publish is one message on its way.
type publish struct {
	to      header.Route
	content amqp.Publishing
	// then runs in the loop, once outcome is set.
	then    func(*publish)
	outcome outcome
	// reason is the broker's, for forbidden.
	reason  string
	confirm *amqp.DeferredConfirmation
}

// lane publishes in order on a channel of its own, and learns each outcome.
//
// A publish can close its channel, and the broker does not say which one did.
// So exchanges are kept to separate lanes, and the suspects are sent again one at a time.
type lane struct {
	o     *owner
	conn  *wire.Conn
	inbox *mailbox[*publish]

	ch      *amqp.Channel
	returns chan amqp.Return
	closed  chan *amqp.Error
	// unsent waits behind suspects; sent waits for the broker.
	unsent, sent []*publish
	suspects     int
}

func newLane(o *owner, conn *wire.Conn) *lane {
	l := &lane{o: o, conn: conn, inbox: newMailbox[*publish]()}
	o.start("publishing", l.run)
	return l
}

func (l *lane) send(p *publish) {
	l.o.inFlight++
	l.inbox.put(p)
}

func (l *lane) run() error {
	// Confirmations come out of order when one destination is slow.
	sweep := time.NewTimer(busyTick)
	defer sweep.Stop()
	sweeping := true
	for {
		if err := l.publishUnsent(); err != nil {
			return err
		}
		var first <-chan struct{}
		if len(l.sent) > 0 {
			first = l.sent[0].confirm.Done()
		}
		if !sweeping && len(l.sent)+len(l.unsent) > 0 {
			sweeping = true
			sweep.Reset(busyTick)
		}
		select {
		case <-l.o.ctx.Done():
			return nil
		case <-l.inbox.ready:
			l.unsent = append(l.unsent, l.inbox.take()...)
		case r, ok := <-l.returns:
			if ok {
				l.markReturned(r)
			}
		case <-first:
			l.collect(false)
		case <-sweep.C:
			sweeping = false
			l.collect(true)
		case why := <-l.closed:
			if err := l.recover(why); err != nil {
				return err
			}
		}
	}
}

func (l *lane) open() (err error) {
	if l.ch, err = l.conn.Channel(); err != nil {
		return err
	}
	// The library drops a return that has waited 5 s for room.
	l.returns = l.ch.NotifyReturn(make(chan amqp.Return, 256))
	l.closed = l.ch.NotifyClose(make(chan *amqp.Error, 1))
	return l.ch.Confirm(false)
}

func (l *lane) publishUnsent() error {
	// A process that was frozen wakes up here too, with what another owner has sent since.
	for len(l.unsent) > 0 && (l.suspects == 0 || len(l.sent) == 0) && l.o.held(l.o.clock.now()) {
		if l.ch == nil {
			if err := l.open(); err != nil {
				return err
			}
		}
		p := l.unsent[0]
		// The broker returns a direct reply even when it has delivered it.
		mandatory := !strings.HasPrefix(p.to.RoutingKey, "amq.rabbitmq.reply-to.")
		var err error
		if p.confirm, err = l.ch.PublishWithDeferredConfirm(p.to.Exchange, p.to.RoutingKey, mandatory, false, p.content); err != nil {
			if l.ch.IsClosed() {
				return nil
			}
			return err
		}
		l.unsent[0], l.unsent, l.sent = nil, l.unsent[1:], append(l.sent, p)
		l.readReturns()
	}
	return nil
}

func (l *lane) readReturns() {
	for len(l.returns) > 0 {
		l.markReturned(<-l.returns)
	}
}

// markReturned finds the publish by its content, since a return carries no
// tag. Messages that are the same throughout are interchangeable.
func (l *lane) markReturned(r amqp.Return) {
	var match *publish
	for _, p := range l.sent {
		if p.outcome == returned || p.to != (header.Route{Exchange: r.Exchange, RoutingKey: r.RoutingKey}) || !bytes.Equal(p.content.Body, r.Body) {
			continue
		}
		if match == nil {
			match = p
		}
		if p.content.MessageId == r.MessageId && p.content.CorrelationId == r.CorrelationId && reflect.DeepEqual(p.content.Headers, r.Headers) {
			match = p
			break
		}
	}
	if match != nil {
		match.outcome = returned
	}
}

func isDone(c *amqp.DeferredConfirmation) bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// collect reports the publishes that have their answer: the first ones, or all.
func (l *lane) collect(all bool) {
	var answered []*publish
	for _, p := range l.sent {
		if isDone(p.confirm) {
			answered = append(answered, p)
		} else if !all {
			break
		}
	}
	// A return comes before its confirmation, so it is there by now.
	l.readReturns()
	// Once the channel is closed, no ack means "unknown", not "refused".
	if l.ch != nil && l.ch.IsClosed() {
		answered = slices.DeleteFunc(answered, func(p *publish) bool { return !p.confirm.Acked() })
	}
	for _, p := range answered {
		if !p.confirm.Acked() {
			p.outcome = refused
		}
		p.confirm = nil
	}
	l.sent = slices.DeleteFunc(l.sent, func(p *publish) bool { return p.confirm == nil })
	l.report(answered)
}

func (l *lane) report(answered []*publish) {
	if len(answered) == 0 {
		return
	}
	l.suspects = max(0, l.suspects-len(answered))
	l.o.post(func() {
		l.o.inFlight -= len(answered)
		for _, p := range answered {
			p.then(p)
		}
	})
}

// recover goes on after the channel has closed, if a publish was the cause.
func (l *lane) recover(why *amqp.Error) error {
	l.collect(true)
	if why == nil || !why.Recover || !why.Server || l.conn.IsClosed() {
		return amqp.ErrClosed
	}
	suspects := l.sent
	l.ch, l.closed, l.returns, l.sent = nil, nil, nil, nil
	// A missing exchange is the fault of all who named it.
	elsewhere := func(p *publish) bool { return p.to.Exchange != suspects[0].to.Exchange }
	if len(suspects) == 1 || why.Code == amqp.NotFound && !slices.ContainsFunc(suspects, elsewhere) {
		for _, p := range suspects {
			p.outcome, p.reason = forbidden, why.Reason
		}
		l.report(suspects)
		return nil
	}
	for _, p := range suspects {
		p.outcome = confirmed
	}
	l.unsent, l.suspects = append(suspects, l.unsent...), len(suspects)
	return nil
}
