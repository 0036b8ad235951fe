package shovel

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/batching"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/publish"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// deliverer publishes releases to their destinations, and tells the backlog what came of them.
type deliverer struct {
	session     *session.Session
	publisher   *publisher
	deadLetters *deadLetters
	backlog     *backlog.Backlog
	counters    *counters
	sent        sentMessages
	// missing has the destination queues that a probe has lately not found, and when.
	missing map[string]qps.Time
	// largestTaken is the largest body that the broker has taken. A larger combined one may have
	// to be split, so behind has, for its key, the publishes that wait for its outcome.
	largestTaken int
	behind       map[string][]*outgoing
}

func newDeliverer(s *session.Session, p *publisher, dead *deadLetters, b *backlog.Backlog, c *counters) *deliverer {
	return &deliverer{
		session: s, publisher: p, deadLetters: dead, backlog: b, counters: c, sent: sentMessages{most: s.Config.KeepSent, clock: s.Clock},
		missing: map[string]qps.Time{}, behind: map[string][]*outgoing{},
	}
}

// flight is a release whose publishes have not all been answered.
type flight struct {
	release    *backlog.Release
	unanswered int
	// failures is nil until a destination does not take one of its messages.
	failures []failures
}

type failures struct {
	refused []header.Route
	dead    int
}

// part is a message of a release, on its way to its nth destination.
type part struct{ message, nth int }

// hop is one publish, which stands for one part unless it is combined.
type hop struct {
	flight *flight
	parts  []part
	one    [1]part
	// trial is true if its key's later publishes wait for it.
	trial bool
}

func (f *flight) message(i int) *message.Message {
	return f.release.Content(i).(*message.Message) //nolint:forcetypeassert // The backlog is given no other kind.
}

func (f *flight) route(p part) header.Route { return f.message(p.message).Destinations()[p.nth] }

func (f *flight) failuresOf(p part) *failures {
	if f.failures == nil {
		f.failures = make([]failures, f.release.Len())
	}
	return &f.failures[p.message]
}

func (d *deliverer) deliver(r *backlog.Release, now qps.Time) {
	// The one answer stands for this call.
	f := &flight{release: r, unanswered: 1}
	defer d.settle(f)
	var combined []part
	for i := range r.Len() {
		m := f.message(i)
		for nth, to := range m.Destinations() {
			switch p := (part{i, nth}); {
			case m.Fault != "":
				d.bury(f, p, m.Fault, now)
			case nth == 0 && len(d.missing) > 0 && d.missing[to.RoutingKey] != 0 && m.HasCopies():
				d.bury(f, p, noSuchDestination(to), now)
			case r.Len() > 1 && m.Request().Batch.Combine:
				combined = append(combined, p)
			default:
				h := &hop{flight: f, one: [1]part{p}}
				h.parts = h.one[:]
				f.unanswered++
				d.send(&outgoing{To: to, Content: m.Outgoing(nth, now), Key: orderKey(m, to), Tag: h})
			}
		}
	}
	for _, out := range d.combine(f, combined, now) {
		d.send(out)
	}
}

// orderKey is what a publish keeps its order with. A change of exchange costs a
// round trip, which the copies of one message need not pay.
func orderKey(m *message.Message, to header.Route) string {
	if first := m.Destinations()[0]; to.Exchange != first.Exchange {
		return to.Exchange + "\x00" + m.Key()
	}
	return m.Key()
}

func (d *deliverer) combine(f *flight, parts []part, now qps.Time) (publishes []*outgoing) {
	if len(parts) == 0 {
		return nil
	}
	bodies := make([]batching.Part[header.Route], len(parts))
	for i, p := range parts {
		c := &f.message(p.message).Content
		bodies[i] = batching.Part[header.Route]{To: f.route(p), ContentType: c.ContentType, ContentEncoding: c.ContentEncoding, Body: c.Body}
	}
	most := d.session.Config.MaxMessageSize
	for _, joined := range batching.Combine(bodies, min(most, cmp.Or(d.publisher.MaxBody(), most))) {
		h, first := &hop{flight: f}, parts[joined.Parts[0]]
		m := f.message(first.message)
		out := &outgoing{To: f.route(first), Content: m.Outgoing(first.nth, now), Key: orderKey(m, f.route(first)), Tag: h}
		out.Content.Body = joined.Body
		for _, i := range joined.Parts {
			if h.parts = append(h.parts, parts[i]); f.message(parts[i].message).Content.DeliveryMode == amqp.Persistent {
				out.Content.DeliveryMode = amqp.Persistent
			}
		}
		f.unanswered++
		publishes = append(publishes, out)
	}
	return publishes
}

func (d *deliverer) send(out *outgoing) {
	if waiting, held := d.behind[out.Key]; held {
		d.behind[out.Key] = append(waiting, out)
		return
	}
	if h, _ := out.Tag.(*hop); len(h.parts) > 1 && len(out.Content.Body) > d.largestTaken {
		h.trial, d.behind[out.Key] = true, nil
	}
	d.publisher.Send(out)
}

func (d *deliverer) answered(out *outgoing, h *hop, now qps.Time) {
	f := h.flight
	var next []*outgoing
	switch out.Outcome {
	case publish.Confirmed:
		d.largestTaken = max(d.largestTaken, len(out.Content.Body))
		d.sent.add(f.message(h.parts[0].message).Key(), out, now)
	case publish.TooLarge:
		if len(h.parts) > 1 && d.publisher.MaxBody() > 0 {
			next = d.combine(f, h.parts, now)
			break
		}
		fallthrough
	default:
		for _, p := range h.parts {
			d.fail(f, p, out, now)
		}
	}
	if h.trial {
		next = append(next, d.behind[out.Key]...)
		delete(d.behind, out.Key)
	}
	for _, out := range next {
		d.send(out)
	}
	d.settle(f)
}

func (d *deliverer) fail(f *flight, p part, out *outgoing, now qps.Time) {
	switch out.Outcome {
	case publish.Refused:
		d.counters.refused.Add(1)
		f.failuresOf(p).refused = append(f.failuresOf(p).refused, out.To)
	case publish.Returned:
		d.bury(f, p, noSuchDestination(out.To), now)
	default:
		d.bury(f, p, fmt.Sprintf("the broker would not take it for %s: %s", message.Describe(out.To), out.Reason), now)
	}
}

// bury makes a dead letter of a part. Its release is unanswered until that is confirmed.
func (d *deliverer) bury(f *flight, p part, why string, now qps.Time) {
	f.failuresOf(p).dead++
	f.unanswered++
	d.deadLetters.send(f.message(p.message), why, f.route(p), &deadLetter{flight: f}, now)
}

// settle counts one answer. After the last, what was refused waits again, for those destinations alone.
func (d *deliverer) settle(f *flight) {
	if f.unanswered--; f.unanswered > 0 {
		return
	}
	released, refused, partly := f.release.Len(), 0, false
	for i, failed := range f.failures {
		m := f.message(i)
		if failed.refused != nil || failed.dead == len(m.Destinations()) {
			released--
		}
		if failed.refused != nil {
			refused, partly = refused+1, partly || len(failed.refused) < len(m.Destinations())
			m.Narrow(failed.refused)
		}
	}
	d.counters.released.Add(uint64(released))
	outcome := qps.Refused
	switch {
	case refused == 0:
		outcome = qps.Taken
	case refused < f.release.Len():
		outcome = qps.SomeMessagesRefused
	case partly:
		outcome = qps.SomeRoutesRefused
	}
	d.backlog.Confirmed(f.release, outcome, func(i int) bool { return f.failures[i].refused != nil })
}

func (d *deliverer) probed(queue string, missing bool, now qps.Time) {
	if delete(d.missing, queue); missing {
		d.missing[queue] = now
	}
}

// forgetMissing drops those that are too old to matter: a release follows soon after its probe.
func (d *deliverer) forgetMissing(now qps.Time) {
	maps.DeleteFunc(d.missing, func(_ string, at qps.Time) bool { return now.Sub(at) > time.Minute })
}

func noSuchDestination(r header.Route) string {
	if r.Exchange == "" {
		return fmt.Sprintf("its destination, %s, does not exist", message.Describe(r))
	}
	return fmt.Sprintf("its destination, %s, leads to no queue", message.Describe(r))
}
