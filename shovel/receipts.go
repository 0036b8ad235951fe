package shovel

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// Acknowledgements wait this long for others to share a frame with, unless
	// there is a batch of them: ackBatch, or a consumer's own.
	ackDelay = 20 * time.Millisecond
	ackBatch = 128
)

// receipts is the unacknowledged deliveries of one channel.
type receipts struct {
	ch *amqp.Channel
	// open are their tags, rising.
	open []uint64
	// done may be acknowledged, since doneSince.
	done      []*parcel
	doneSince qps.Time
	// load counts deliveries for the goroutine that picks a channel.
	load atomic.Int64
}

// tally counts the messages of one consumer, or of one of the original's queues.
type tally struct {
	// unacked includes the waiting: those that could not go as they arrived.
	unacked, waiting int
	// batch is how many acknowledgements are worth sending at once.
	batch int
	bytes atomic.Int64
	// emptied, if set, is called when unacked falls to 0.
	emptied func()
	// waiters are the waiting, and some that no longer are.
	waiters []*parcel
	frozen  *freeze
}

// letGo ends one hold on a parcel. After the last, its next hops are all confirmed.
func (o *owner) letGo(p *parcel) {
	if p.holds--; p.holds > 0 {
		return
	}
	p.content = amqp.Publishing{}
	if p.scheduled {
		o.scheduler.Settled(&p.Message)
	}
	o.acknowledge(p)
}

func (o *owner) acknowledge(p *parcel) {
	r := p.receipts
	if len(r.done) == 0 {
		r.doneSince = o.now
		o.unflushed = append(o.unflushed, r)
	}
	r.done = append(r.done, p)
	batch := ackBatch
	if p.source != nil {
		batch = p.source.batch
	}
	if len(r.done) >= batch {
		r.doneSince = 0
	}
}

// flushAcks sends the acknowledgements that are due, and returns when the next are.
func (o *owner) flushAcks(all bool) qps.Time {
	if all {
		// Whatever more this lets in goes back when the connection closes.
		for t := range o.frozen {
			o.thaw(t)
		}
	}
	next := qps.Never
	o.unflushed = slices.DeleteFunc(o.unflushed, func(r *receipts) bool {
		if due := r.doneSince.Add(ackDelay); !all && due > o.now {
			next = min(next, due)
			return false
		}
		r.answer(o.keepFrozen(r.done, false), r.ch.Ack)
		clear(r.done)
		r.done = r.done[:0]
		return true
	})
	return next
}

// giveBack requeues pulled messages.
func (o *owner) giveBack(messages []*qps.Message) {
	for len(messages) > 0 {
		r := parcelOf(messages[0]).receipts
		var parcels []*parcel
		for ; len(messages) > 0 && parcelOf(messages[0]).receipts == r; messages = messages[1:] {
			parcels = append(parcels, parcelOf(messages[0]))
			o.scheduler.Settled(messages[0])
		}
		r.requeue(o.keepFrozen(parcels, true))
	}
}

func (r *receipts) requeue(parcels []*parcel) {
	r.answer(parcels, func(tag uint64, multiple bool) error { return r.ch.Nack(tag, multiple, true) })
}

func compareTags(a, b *parcel) int { return cmp.Compare(a.tag, b.tag) }

// answer acknowledges or requeues parcels, with one frame for all those that
// have no unanswered delivery before them. A failure to send ends the session by itself.
func (r *receipts) answer(parcels []*parcel, send func(tag uint64, multiple bool) error) {
	slices.SortFunc(parcels, compareTags)
	run := 0
	for run < len(parcels) && parcels[run].tag == r.open[run] {
		run++
	}
	if run > 0 {
		_ = send(r.open[run-1], true)
	}
	r.open = r.open[run:]
	if rest := parcels[run:]; len(rest) > 0 {
		r.open = slices.DeleteFunc(r.open, func(tag uint64) bool {
			if len(rest) == 0 || rest[0].tag != tag {
				return false
			}
			rest = rest[1:]
			_ = send(tag, false)
			return true
		})
	}
	r.load.Add(-int64(len(parcels)))
	for _, p := range parcels {
		if t := p.source; t != nil {
			t.bytes.Add(-int64(p.bytes))
			if p.waited {
				t.waiting--
			}
			if t.unacked--; t.unacked == 0 && t.emptied != nil {
				t.emptied()
			}
		}
	}
}

// awaitAcks gives the broker time to hand acknowledgements on to the queues. A
// quorum queue's channel may hold some back, and drops them if it is closed.
func (o *owner) awaitAcks() {
	if o.quorum() {
		time.Sleep(400 * time.Millisecond)
	}
}
