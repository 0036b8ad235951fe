package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/mailbox"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
	"github.com/rabbit-qps/rabbit-qps/shovel/store"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	// How long to wait for what is in flight, so that none of it is repeated.
	// After a fault, the next owner may start reading a lease from now.
	drainOnStop  = 10 * time.Second
	drainOnFault = session.LeaseTime / 2
	// quorumAckTime lets a quorum queue's channel hand on its acknowledgements, which it drops if it is closed.
	quorumAckTime = 400 * time.Millisecond
	// pollEvery bounds how long the loop sleeps while something needs watching.
	pollEvery  = 20 * time.Millisecond
	countEvery = time.Second
	// arrivalsPerTurn keeps a turn short, so that releases stay on time.
	arrivalsPerTurn = 200
)

// source is a channel on which deliveries come.
type source int

const (
	fromIngress source = iota
	fromReplay
	fromHolds
)

// owner is the event loop, and all of it belongs to that loop but for the mailboxes.
type owner struct {
	lease    *session.Lease
	service  *Service
	events   *mailbox.Mailbox[event]
	arrivals *mailbox.Mailbox[arrival]

	backlog         *backlog.Backlog
	journal         *state.Journal
	store           *store.Store
	releases, parks *publisher
	ingress         *wire.Conn
	sources         [fromHolds + 1]*consume.Channel
	deliverer       *deliverer
	deadLetters     *deadLetters
	operator        *operator
	upkeep          *upkeep
	audit           *audit.Audit

	// untaken are out of their mailbox, and wait for a turn.
	untaken []arrival
	// holds are the tags of those taken in this turn.
	holds []uint64
	// These wait for the state to be stored.
	gatedReleases state.Gate[*backlog.Release]
	gatedAcks     state.Gate[*backlog.Read]
	gatedDeletes  state.Gate[backlog.Queue]
	gatedHolds    state.Gate[uint64]

	// now is the time of the current turn, and opens when the last owner's small debts have all been paid.
	now, opens           qps.Time
	releasing, importing bool
	counted, warned      throttle
}

func (o *owner) run(stop context.Context) error {
	ctx, cancel := o.lease.Until(stop)
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		events, arrivals := o.events.Ready, o.arrivals.Ready
		if !o.lease.Held() {
			events, arrivals = nil, nil
		} else if !o.backlog.Accepting() {
			arrivals = nil
		}
		select {
		case <-ctx.Done():
			return o.drain(stop)
		case <-events:
		case <-arrivals:
		case <-o.lease.Renewed:
		case <-timer.C:
		}
		if o.lease.Held() && ctx.Err() == nil {
			timer.Reset(o.turn().Sub(o.lease.Clock.Now()))
		} else {
			// The signal of a mailbox may have been used up.
			timer.Reset(pollEvery)
		}
	}
}

// turn takes all that has happened, and carries out what follows. It returns when the next is due.
func (o *owner) turn() qps.Time {
	o.now = o.lease.Clock.Now()
	o.backlog.SetTime(o.now)
	for _, e := range o.events.Take() {
		o.handle(e)
	}
	limits := o.audit.Limits()
	o.backlog.SetConditions(backlog.Conditions{
		Step: o.lease.Clock.Step(), Prefetch: o.sources[fromIngress].Prefetch(), Importing: o.importing,
		// A page is moved on well before a policy would drop it.
		MaxStay: min(cmp.Or(limits.MessageTTL, limits.Expires), cmp.Or(limits.Expires, limits.MessageTTL)) / 4,
	})
	more := o.takeArrivals()
	o.operator.carryOut(o.now, o.complete())
	effects, next := o.backlog.Advance()
	o.carryOut(effects)
	if more {
		next = o.now
	}
	if o.operator.answer() {
		next = min(next, o.now.Add(pollEvery))
	}
	next = min(next, o.keepUp(), o.storeState())
	for _, c := range o.sources {
		if c.Flush(false) {
			next = min(next, o.now.Add(consume.FlushEvery))
		}
	}
	return next
}

// complete reports whether the backlog knows of every waiting message.
func (o *owner) complete() bool { return o.backlog.Recovered() && !o.importing }

// takeArrivals hands over some, and reports whether there may be more.
func (o *owner) takeArrivals() bool {
	for left := arrivalsPerTurn; o.backlog.Accepting(); left-- {
		if len(o.untaken) == 0 {
			o.untaken = o.arrivals.Take()
		}
		if left == 0 || len(o.untaken) == 0 {
			return len(o.untaken) > 0
		}
		o.arrive(o.untaken[0])
		o.untaken = o.untaken[1:]
	}
	return false
}

func (o *owner) arrive(a arrival) {
	switch m := a.message; {
	case m == nil:
		o.sources[a.receipt.Source].Done(a.receipt.Tag)
	case m.Fault != "":
		if a.receipt.Source != int(fromHolds) {
			o.service.counters.received.Add(1)
		}
		o.deadLetters.send(m, m.Fault, header.Route{}, &deadLetter{receipt: a.receipt}, o.now)
	default:
		o.service.counters.received.Add(1)
		o.backlog.Arrive(m, a.receipt, m.TimeToLive())
	}
}

func (o *owner) carryOut(e *backlog.Effects) {
	if errors.Is(e.Fault, backlog.ErrNewer) {
		o.lease.Fail(wire.AsPermanent(fmt.Errorf("%w: run that release", e.Fault)))
	} else if e.Fault != nil {
		o.lease.Fail(e.Fault)
	}
	if e.Strays > 0 {
		o.lease.Log.Warn("dropping messages from the tiers that are not rabbit-qps's pages", "count", e.Strays)
	}
	o.journal.Append(e.Changes, e.SummaryChanged)
	for _, r := range e.Releases {
		if r.AwaitsState {
			o.gatedReleases.Add(o.journal, r)
		} else {
			o.deliverer.deliver(r, o.now)
		}
	}
	for _, w := range e.Writes {
		name := o.lease.Names.Queue(w.To)
		o.parks.Send(&outgoing{To: header.Route{RoutingKey: name}, Key: name, Content: store.Publishing(w), Tag: pageWrite{w}})
	}
	for _, r := range e.Reads {
		o.store.Read(r)
	}
	for _, receipt := range e.Done {
		o.sources[receipt.Source].Done(receipt.Tag)
	}
	o.gatedAcks.Add(o.journal, e.Acks...)
	o.gatedDeletes.Add(o.journal, e.Deletes...)
	o.gatedHolds.Add(o.journal, o.holds...)
	o.holds = nil
	for _, q := range e.Declares {
		o.lease.Go(func() { o.events.Put(declared{q, o.store.Declare(o.lease.Open, q)}) })
	}
	for _, p := range e.Probes {
		o.lease.Go(func() { o.events.Put(probe(o.lease.Session, p)) })
	}
	o.service.counters.parked.Add(uint64(e.Parked))
	o.service.counters.expired.Add(uint64(e.Expired))
}

// storeState writes the changes, and carries out what has waited for earlier ones.
func (o *owner) storeState() qps.Time {
	l := o.lease
	bodies, next := o.journal.Next(o.moment())
	for _, body := range bodies {
		o.releases.Send(&outgoing{To: header.Route{RoutingKey: l.Names.State}, Content: state.Publishing(body), Tag: stateWrite{}})
	}
	if records := o.journal.TakeSuperseded(); records > 0 && l.Held() {
		kept := o.journal.FirstKept()
		l.Start("compacting "+l.Names.State, func() error {
			defer o.events.Put(compacted{})
			return state.Remove(l.Control, l.Names.State, records, kept)
		})
	}
	for r := range o.gatedReleases.Open(o.journal) {
		o.deliverer.deliver(r, o.now)
	}
	for r := range o.gatedAcks.Open(o.journal) {
		o.store.Ack(r)
	}
	for q := range o.gatedDeletes.Open(o.journal) {
		l.Go(func() {
			gone, doubtful := o.store.Delete(q, l.Held)
			o.events.Put(deleted{q, gone, doubtful})
		})
	}
	for tag := range o.gatedHolds.Open(o.journal) {
		o.sources[fromHolds].Done(tag)
	}
	return next
}

// keepUp does what is due now and then, and returns when that is next.
func (o *owner) keepUp() qps.Time {
	if !o.releasing && o.now >= o.opens {
		o.releasing = true
		o.service.counters.takeovers.Add(1)
		o.lease.Log.Info("releasing")
	}
	if o.counted.due(o.now, countEvery) {
		o.operator.count(o.now)
		o.deliverer.forgetMissing(o.now)
		o.upkeep.mark.Store(new(o.journal.Mark()))
		o.compact()
	}
	if !o.releasing {
		return o.opens
	}
	return o.counted.last.Add(countEvery)
}

func (o *owner) compact() {
	if o.complete() && !o.backlog.Stopping() {
		o.journal.Compact(o.moment())
	}
}

// drain starts nothing new, parks what has arrived, and acknowledges what the broker goes on to confirm.
func (o *owner) drain(stop context.Context) error {
	fault := context.Cause(o.lease.Sound)
	patience, clean := drainOnStop, fault == nil || errors.Is(fault, errRestart)
	if fault != nil {
		patience = drainOnFault
	}
	o.backlog.Stop()
	for deadline := time.Now().Add(patience); ; {
		next := o.turn()
		for _, c := range o.sources {
			c.Flush(true)
		}
		idle := !o.backlog.Busy() && o.deadLetters.unconfirmed == 0 && o.journal.Stored(o.journal.Await()) && o.operator.idle()
		if idle || o.ingress.IsClosed() && o.lease.Control.IsClosed() || o.lease.Release.IsClosed() && o.lease.Park.IsClosed() {
			break
		}
		if time.Now().After(deadline) {
			o.lease.Log.Warn("the broker has not confirmed all that was in flight; some messages may arrive twice")
			return errors.Join(fault, stop.Err())
		}
		select {
		case <-o.events.Ready:
		case <-time.After(min(next.Sub(o.now), pollEvery)):
		}
	}
	if clean && o.lease.Quorum() {
		time.Sleep(quorumAckTime)
	}
	return errors.Join(fault, stop.Err())
}

// throttle is when something last happened that should not happen often.
type throttle struct{ last qps.Time }

// due reports whether it may happen now, and takes it that it does.
func (t *throttle) due(now qps.Time, every time.Duration) bool {
	if now.Sub(t.last) < every {
		return false
	}
	t.last = now
	return true
}
