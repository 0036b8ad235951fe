package shovel

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// fenceTime bounds the wait of parks for a destination that does not answer.
	fenceTime = time.Second
	// parkWindow keeps a large spill from holding up the loop, and the first pull after it.
	parkWindow = 1000
	// parkRetry is the pause after one of our own queues does not take a message.
	parkRetry = 500 * time.Millisecond
	// maxErrorBytes bounds qps-error.
	maxErrorBytes = 1024
)

// parking publishes to our own queues.
type parking struct {
	lane *lane
	// waiting are held up by the first of them.
	waiting                       []fencedPark
	unconfirmed, unconfirmedBytes int
	// deadBytes is the memory that dead letters hold until they are confirmed.
	deadBytes int
	serial    int64
	warned    throttle
}

type fencedPark struct {
	qps.Park
	until qps.Time
}

func (o *owner) queueParks(parks []qps.Park) {
	for _, park := range parks {
		o.parking.waiting = append(o.parking.waiting, fencedPark{park, o.now.Add(fenceTime)})
	}
}

// sendParks reports whether any still wait.
func (o *owner) sendParks() bool {
	for k := &o.parking; len(k.waiting) > 0; k.waiting[0], k.waiting = (fencedPark{}), k.waiting[1:] {
		first := k.waiting[0]
		if first.Fenced() && o.now < first.until || k.unconfirmed >= parkWindow || k.unconfirmedBytes >= windowBytes {
			return true
		}
		o.parkMessage(parcelOf(first.Message), first.To)
	}
	return false
}

func (k *parking) count(change int, p *parcel) {
	k.unconfirmed += change
	k.unconfirmedBytes += change * p.bytes
}

func (o *owner) parkMessage(p *parcel, q *qps.Queue) {
	e := p.envelope()
	if step := o.journal.offset; step.Abs() > qps.Settling {
		e.step, e.origin = step, o.clock.origin
	}
	if o.quorum() {
		o.parking.serial = max(o.parking.serial+1, int64(o.now))
		e.serial = o.parking.serial
	}
	o.parking.count(1, p)
	// One that is refused leaves the window, so that its queue stops no other.
	counted := true
	o.parking.lane.send(&publish{to: header.Route{RoutingKey: o.backlog(q).name}, content: e.seal(p.content), then: func(out *publish) {
		if counted {
			counted = false
			o.parking.count(-1, p)
		}
		switch out.outcome {
		case confirmed:
			o.parked.Add(1)
			o.scheduler.Parked(q)
			o.letGoParked(p, o.backlog(q))
		case refused:
			o.sendAgain(o.parking.lane, out)
		default:
			o.fail(fmt.Errorf("parking in %s: %w %s", out.to.RoutingKey, errCancelled, out.reason))
		}
	}})
}

// deadLetter publishes a copy of p to the dead queue, and holds p until that is
// confirmed. A replay will send it to routes, or by its own route if that is nil.
func (o *owner) deadLetter(p *parcel, why string, routes []header.Route) {
	e := envelope{to: p.Route, at: o.now.Add(o.clock.offset()), key: p.Key, unruled: !p.scheduled}
	if p.scheduled {
		e.set = p.set
		if p.routes != nil {
			e.routes = routes
		}
	}
	content := e.seal(p.content)
	content.Priority = p.content.Priority
	why = why[:min(len(why), maxErrorBytes)]
	content.Headers[errorHeader] = why + shrink(content.Headers, o.headerRoom())
	p.holds++
	o.parking.deadBytes += p.bytes
	o.parking.lane.send(&publish{to: header.Route{RoutingKey: o.names.Dead}, content: content, then: func(out *publish) {
		if out.outcome != confirmed {
			o.sendAgain(o.parking.lane, out)
			return
		}
		o.deadLettered.Add(1)
		o.parking.deadBytes -= p.bytes
		o.warnNowAndThen("a message went to "+o.names.Dead, slog.String("key", p.Key), why)
		o.letGo(p)
	}})
}

// sendAgain waits for a queue of ours to be declared again, or to have room.
func (o *owner) sendAgain(l *lane, out *publish) {
	o.warnNowAndThen("one of rabbit-qps's queues is not taking messages; a policy may limit its length",
		slog.String("queue", out.to.RoutingKey), out.reason)
	time.AfterFunc(parkRetry, func() {
		o.post(func() { l.send(&publish{to: out.to, content: out.content, then: out.then}) })
	})
}

// warnNowAndThen keeps a flood of faulty messages out of the log.
func (o *owner) warnNowAndThen(message string, about slog.Attr, reason string) {
	if o.parking.warned.due(o.now, time.Second) {
		o.log.Warn(message, about, "reason", reason)
	}
}
