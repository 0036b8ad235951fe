package shovel

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	stateType = "rabbit-qps.state"
	// The state is compacted once it takes more than this for each key in debt.
	stateBytesPerDebt = 48
	compactEvery      = 5 * time.Second
)

// journal keeps the limiter's state in its queue: a snapshot, and the records
// appended since. One write is under way at a time, and takes all that has gathered.
type journal struct {
	lane *lane
	// inlet reads the queue, one job at a time.
	inlet inlet

	unwritten state.Record
	// replace makes the next write a snapshot.
	replace bool
	writing bool
	// Callbacks wait for the write under way, for the next, or for the scheduler
	// to hand over what they wait for.
	afterThis, afterNext, afterAdvance []func()
	// gated releases wait for their debts. Of the first of them, open are
	// stored already, and gatedThis will be by the write under way.
	gated           []*publish
	open, gatedThis int

	// messages and bytes are the last snapshot and all since; controlSize is the
	// part of the snapshot that is not debts.
	messages, bytes, controlSize int
	// removing is true while what came before the snapshot is being removed.
	removing  bool
	compacted qps.Time
	// offset is how the wall clock stood at the snapshot.
	offset time.Duration
}

// openJournal gives the scheduler what earlier owners stored.
func (o *owner) openJournal() (err error) {
	j := &journal{lane: newLane(o, o.release), offset: o.clock.offset(), compacted: o.now}
	o.journal = j
	ch, err := o.consume.Channel()
	if err != nil {
		return err
	}
	// Closing the channel puts the records back.
	defer func() { err = errors.Join(err, ch.Close()) }()
	var unreadable error
	b := bite{inlet: &inlet{receipts: receipts{ch: ch}}, queue: o.names.State, count: math.MaxInt32, bytes: math.MaxInt32, take: func(d *amqp.Delivery) {
		j.messages++
		j.bytes += len(d.Body)
		record, err := state.Decode(d.Body, o.clock.moment())
		switch {
		case d.Type == stateType && errors.Is(err, state.ErrNewer):
			unreadable = wire.AsPermanent(fmt.Errorf("%w: run that release, or purge %s to forget all debts, pauses and overrides", err, o.names.State))
		case d.Type != stateType || err != nil:
			o.log.Warn("ignoring a message that is not rabbit-qps's state", "queue", o.names.State)
		default:
			o.scheduler.Restore(record.Debts, record.Controls)
		}
	}}
	for left := 1; left > 0 && err == nil; {
		left, err = b.read()
	}
	if err == nil {
		j.inlet.ch, err = o.channel(o.consume)
	}
	return errors.Join(err, unreadable)
}

// afterState runs f once all that has changed so far is stored.
func (o *owner) afterState(f func()) { o.journal.afterAdvance = append(o.journal.afterAdvance, f) }

func (o *owner) appendState(debts []qps.Debt, controls []qps.Control) {
	j := o.journal
	j.unwritten.Debts = append(j.unwritten.Debts, debts...)
	j.unwritten.Controls = append(j.unwritten.Controls, controls...)
	j.afterNext, j.afterAdvance = append(j.afterNext, j.afterAdvance...), nil
}

// gate holds a release back until the state so far is stored.
func (o *owner) gate(out *publish) { o.journal.gated = append(o.journal.gated, out) }

// writeState starts the next write, and sends the releases that need none.
func (o *owner) writeState() {
	j := o.journal
	defer o.sendGated()
	if j.writing {
		if len(j.unwritten.Debts) == 0 {
			j.gatedThis = len(j.gated)
		}
		return
	}
	record, older := j.unwritten, 0
	snapshot := j.replace && !j.removing
	if snapshot {
		record.Debts, record.Controls = o.scheduler.Snapshot()
		j.replace, j.compacted, j.offset = false, o.now, o.clock.offset()
		older, j.messages, j.bytes = j.messages, 0, 0
	}
	j.unwritten, j.gatedThis = state.Record{}, len(j.gated)
	if !j.replace {
		j.afterThis, j.afterNext = j.afterNext, nil
	}
	if len(record.Debts)+len(record.Controls) == 0 {
		o.stateWritten(older)
		return
	}
	bodies := record.Encode(o.clock.moment())
	j.writing = true
	unanswered := len(bodies)
	for _, body := range bodies {
		j.bytes += len(body)
		content := amqp.Publishing{Type: stateType, DeliveryMode: amqp.Persistent, Body: body}
		j.lane.send(&publish{to: header.Route{RoutingKey: o.names.State}, content: content, then: func(out *publish) {
			if out.outcome != confirmed {
				o.sendAgain(j.lane, out)
				return
			}
			j.messages++
			if unanswered--; unanswered == 0 {
				o.stateWritten(older)
			}
		}})
	}
	if snapshot {
		j.controlSize = j.bytes - len(record.Debts)*state.DebtBytes
	}
}

// stateWritten lets go what waited for a write, and removes the records that it replaces.
func (o *owner) stateWritten(older int) {
	j := o.journal
	j.writing, j.open = false, j.gatedThis
	waiting := j.afterThis
	stored := func() {
		for _, f := range waiting {
			f()
		}
	}
	if j.afterThis = nil; older == 0 {
		stored()
		return
	}
	// Of two debts a new owner believes the longer, so one that an override has cut is not stored until the old is gone.
	j.removing = true
	o.start("compacting "+o.names.State, func() error {
		// Only the oldest may go. After a purge these would be the new ones, but
		// then the count is short, and the state is written again.
		b := bite{inlet: &j.inlet, queue: o.names.State, bytes: math.MaxInt32, take: func(*amqp.Delivery) { older-- }}
		for left, before := 1, j.inlet.lastTag; older > 0 && left > 0; before = j.inlet.lastTag {
			b.count = min(older, 1000)
			var err error
			if left, err = b.read(); err == nil && j.inlet.lastTag > before {
				err = j.inlet.ch.Ack(j.inlet.lastTag, true)
			}
			if err != nil {
				return err
			}
		}
		// The answer comes after the queue has had the acknowledgements.
		if _, err := j.inlet.length(o.names.State); err != nil {
			return err
		}
		o.post(func() {
			j.removing = false
			stored()
		})
		return nil
	})
}

// sendGated publishes the releases whose debts are stored.
func (o *owner) sendGated() {
	j := o.journal
	if j.open == 0 || !o.held(o.now) {
		return
	}
	for _, out := range j.gated[:j.open] {
		o.lane(out.to.Exchange).send(out)
	}
	j.gated, j.gatedThis, j.open = slices.Delete(j.gated, 0, j.open), j.gatedThis-j.open, 0
}

// reviewState replaces the stored state if it has grown stale.
func (o *owner) reviewState(inDebt int) {
	j := o.journal
	bloated := j.bytes > j.controlSize+inDebt*stateBytesPerDebt || j.messages > 1000+inDebt/100
	// Controls end without a write.
	bloated = bloated || j.controlSize > 0 && inDebt == 0 && o.now.Sub(j.compacted) > time.Minute
	stepped := (o.clock.offset() - j.offset).Abs() > qps.Settling
	if bloated && o.now.Sub(j.compacted) >= compactEvery || stepped {
		j.replace = true
	}
}

// stateMark is what the queue surely holds, to compare a later count with.
type stateMark struct {
	messages  int
	compacted qps.Time
}

func (j *journal) mark() stateMark { return stateMark{j.messages, j.compacted} }

// checkState writes everything again if someone has purged or deleted the queue.
func (o *owner) checkState(before stateMark, found int) {
	if j := o.journal; found < before.messages && j.compacted == before.compacted {
		o.log.Warn("the stored state was purged, and is being written again", "queue", o.names.State)
		// Too high a count would have the snapshot removed with what it replaces,
		// and found may include records that are on their way in or out.
		if j.messages, j.replace = found, true; j.writing || j.removing {
			j.messages = 0
		}
	}
}
