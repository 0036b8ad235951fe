package shovel

import (
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/batching"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// maxLanes is how many lanes the named exchanges are spread over.
const maxLanes = 512

// flight is a release whose publishes have not all been answered.
type flight struct {
	release    *qps.Release
	unanswered int
}

// hop is one parcel's way to its nth destination.
type hop struct {
	parcel *parcel
	nth    int
}

// deliver publishes a release to its destinations.
func (o *owner) deliver(r *qps.Release) {
	f := &flight{release: r}
	if len(r.Messages) == 1 || !r.Messages[0].Batch.Combine {
		for _, m := range r.Messages {
			p := parcelOf(m)
			for nth, to := range p.destinations() {
				o.launch(f, to, p.outgoing(nth, o.now), p)
			}
		}
		return
	}
	var hops []hop
	var parts []batching.Part[header.Route]
	for _, m := range r.Messages {
		p := parcelOf(m)
		for nth, to := range p.destinations() {
			part := batching.Part[header.Route]{To: to, ContentType: p.content.ContentType, ContentEncoding: p.content.ContentEncoding, Body: p.content.Body}
			hops, parts = append(hops, hop{p, nth}), append(parts, part)
		}
	}
	for _, combined := range batching.Combine(parts, o.cfg.MaxMessageSize) {
		first := combined.Parts[0]
		content := hops[first].parcel.outgoing(hops[first].nth, o.now)
		content.Body = combined.Body
		parcels := make([]*parcel, len(combined.Parts))
		for i, part := range combined.Parts {
			if parcels[i] = hops[part].parcel; parcels[i].content.DeliveryMode == amqp.Persistent {
				content.DeliveryMode = amqp.Persistent
			}
		}
		o.launch(f, parts[first].To, content, parcels...)
	}
}

// launch publishes content, which stands for the given parcels.
func (o *owner) launch(f *flight, to header.Route, content amqp.Publishing, parcels ...*parcel) {
	f.unanswered++
	out := &publish{to: to, content: content, then: func(out *publish) {
		o.answered(out, parcels)
		if f.unanswered--; f.unanswered == 0 {
			o.land(f.release)
		}
	}}
	if f.release.AwaitsState {
		o.gate(out)
	} else {
		o.lane(to.Exchange).send(out)
	}
}

func (o *owner) answered(out *publish, parcels []*parcel) {
	if out.outcome == confirmed {
		o.operator.remember(o, parcels[0].Key, out)
		return
	}
	for _, p := range parcels {
		p.failed++
		switch out.outcome {
		case refused:
			o.refused.Add(1)
			p.refused = append(p.refused, out.to)
		case returned:
			o.deadLetter(p, noSuchDestination(out.to), []header.Route{out.to})
		default:
			o.deadLetter(p, fmt.Sprintf("the broker would not take it for %s: %s", describe(out.to), out.reason), []header.Route{out.to})
		}
	}
}

// land settles a release. What was refused waits again, for those destinations alone.
func (o *owner) land(r *qps.Release) {
	var again []*qps.Message
	for _, m := range r.Messages {
		p := parcelOf(m)
		routes := p.destinations()
		if p.refused == nil {
			if p.failed < len(routes) {
				o.released.Add(1)
			}
			o.letGo(p)
			continue
		}
		if p.routes != nil {
			if !slices.Contains(p.refused, routes[0]) {
				p.content.Headers = withoutCC(p.content.Headers)
			}
			p.routes = slices.DeleteFunc(slices.Clone(routes), func(to header.Route) bool { return !slices.Contains(p.refused, to) })
		}
		p.refused, p.failed, again = nil, 0, append(again, m)
	}
	o.scheduler.Confirmed(r, again)
}

// lane is where publishes to an exchange go.
func (o *owner) lane(exchange string) *lane {
	var number uint64
	if exchange != "" {
		number = 1 + xxhash.Sum64String(exchange)%uint64(min(maxLanes, o.release.Config.ChannelMax/2))
	}
	if o.lanes[number] == nil {
		o.lanes[number] = newLane(o, o.release)
	}
	return o.lanes[number]
}
