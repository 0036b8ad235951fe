package shovel

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/rules"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
)

const (
	// How long to wait for what is in flight, so that none of it is repeated.
	// After a fault, the next owner may start reading a lease from now.
	drainOnStop  = 10 * time.Second
	drainOnFault = leaseTime / 2
	// busyTick bounds how long the loop sleeps while something needs watching.
	busyTick = 20 * time.Millisecond
)

// owner is the event loop. Its fields belong to that loop, unless they say otherwise.
type owner struct {
	*lease
	scheduler *qps.Scheduler
	// now is the time of the current turn.
	now qps.Time
	// opens is when the last owner's small debts have all been paid.
	opens     qps.Time
	releasing bool

	// Any goroutine may use these.
	events    *mailbox[func()]
	arrivals  *mailbox[*parcel]
	reader    *reader
	prober    *prober
	directory atomic.Pointer[rules.Directory]

	consumers []*consumer
	unflushed []*receipts
	frozen    map[*tally]bool
	lanes     map[uint64]*lane
	parking   parking
	backlogs  backlogs
	journal   *journal
	operator  operator
	upkeep    upkeep
	// inFlight counts publishes and writes of state that have no answer yet.
	inFlight int
}

// takeOwnership rebuilds everything from the broker.
func takeOwnership(stop context.Context, c *session, l *lease) (*owner, error) {
	ctx, cancel := c.until(stop)
	defer cancel()
	o := &owner{
		lease: l, opens: l.wonAt.Add(leaseTime + qps.Settling),
		events: newMailbox[func()](), arrivals: newMailbox[*parcel](), lanes: map[uint64]*lane{}, frozen: map[*tally]bool{},
	}
	o.prober = newProber(c)
	o.reader = newReader(o)
	var err error
	if c.listing, err = c.api.List(ctx); err != nil {
		return nil, err
	}
	version, _ := c.consume.Properties["version"].(string)
	auditor := audit.New(c.api, audit.Installation{Names: c.names, Vhost: c.cfg.Vhost(), QueueType: c.queueType, Survey: c.survey, BrokerVersion: version}, c.problems, c.log)
	auditor.Check(ctx)
	c.tasks.Go(func() { auditor.Run(c.ctx) })
	if err := o.displaceOriginal(ctx); err != nil {
		return nil, err
	}

	tuning := qps.DefaultTuning()
	tuning.Quorum = c.quorum()
	o.now = c.clock.now()
	o.scheduler = qps.New(tuning, o.now, max(o.now, o.opens))
	if err := o.openJournal(); err != nil {
		return nil, err
	}
	o.parking.lane = newLane(o, c.park)
	o.startBacklogs()
	if err := o.adoptBacklogs(ctx); err != nil {
		return nil, err
	}
	if err := errors.Join(o.startHolds(), o.startOperator()); err != nil {
		return nil, err
	}
	o.startUpkeep()
	c.start("reading "+c.names.Replay, newIntake(o, c.names.Replay, o.reader.replayed).run)
	c.start("reading "+c.names.Ingress, func() error {
		ingress := newIntake(o, c.names.Ingress, o.reader.published)
		if err := o.drainOriginal(ingress); err != nil {
			return err
		}
		return ingress.run()
	})
	return o, nil
}

// post has the loop run f.
func (o *owner) post(f func()) { o.events.put(f) }

func (o *owner) run(stop context.Context) error {
	ctx, cancel := o.until(stop)
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		arrivals := o.arrivals.ready
		if !o.mayRelease() || !o.scheduler.MayArrive() {
			arrivals = nil
		}
		select {
		case <-ctx.Done():
			return o.drain(stop)
		case <-o.events.ready:
		case <-arrivals:
		case <-o.renewed:
		case <-timer.C:
		}
		o.handleEvents()
		next := o.now.Add(pingEvery)
		if o.mayRelease() && o.broken.Err() == nil {
			next = o.advance()
		} else if o.now < o.opens {
			next = o.opens
		}
		timer.Reset(min(next, o.flushAcks(false), o.keepUp()).Sub(o.clock.now()))
	}
}

func (o *owner) mayRelease() bool { return o.now >= o.opens && o.held(o.now) }

func (o *owner) handleEvents() {
	o.now = o.clock.now()
	o.scheduler.SetTime(o.now)
	for _, event := range o.events.take() {
		event()
	}
}

// advance is one turn of the scheduler. It returns when the next is due.
func (o *owner) advance() qps.Time {
	if !o.releasing {
		o.releasing = true
		o.takeovers.Add(1)
		o.log.Info("releasing", "queues", len(o.listing.Backlogs))
	}
	var arrivals []*parcel
	if o.scheduler.MayArrive() {
		arrivals = o.arrivals.take()
	}
	for _, p := range arrivals {
		o.arrive(p)
	}
	o.carryOut(o.scheduler.Advance())
	for _, p := range arrivals {
		p.noteWaiting()
	}
	next := o.rotateConsumers()
	if fenced, asking := o.sendParks(), o.answerPending(); fenced || asking {
		next = o.now.Add(busyTick)
	}
	return min(next, o.scheduler.Next())
}

func (o *owner) arrive(p *parcel) {
	o.received.Add(1)
	p.open()
	if p.fault != "" {
		o.deadLetter(p, p.fault, p.routes)
		o.letGo(p)
		return
	}
	p.stamp(o.now)
	o.scheduler.Arrive(&p.Message)
}

func (o *owner) carryOut(e *qps.Effects) {
	o.appendState(e.Debts, e.Controls)
	for _, r := range e.Releases {
		o.deliver(r)
	}
	o.queueParks(e.Parks)
	o.giveBack(e.Returns)
	for _, d := range e.Drops {
		p := parcelOf(d.Message)
		switch d.Why {
		case qps.Expired:
			o.expired.Add(1)
		case qps.Purged:
		case qps.Unreadable:
			o.deadLetter(p, p.fault, p.routes)
		}
		o.letGo(p)
	}
	o.writeState()
	o.tendBacklogs(e)
	for _, name := range e.Probes {
		o.tasks.Go(func() {
			ready := o.prober.ready(name)
			o.post(func() { o.scheduler.Probed(name, ready) })
		})
	}
}

// drain starts nothing new, and acknowledges what the broker goes on to confirm.
func (o *owner) drain(stop context.Context) error {
	fault := context.Cause(o.broken)
	patience := drainOnFault
	if fault == nil || errors.Is(fault, errLeaseLapsed) {
		patience = drainOnStop
	}
	deadline := time.After(patience)
	for {
		o.handleEvents()
		if o.held(o.now) {
			o.writeState()
			o.sendParks()
		}
		o.flushAcks(true)
		if o.inFlight == 0 || o.consume.IsClosed() || o.release.IsClosed() && o.park.IsClosed() {
			break
		}
		select {
		case <-o.events.ready:
		case <-time.After(busyTick):
		case <-deadline:
			o.log.Warn("the broker has not confirmed all that was in flight; some messages may arrive twice", "unconfirmed", o.inFlight)
			return errors.Join(fault, stop.Err())
		}
	}
	if fault == nil {
		o.awaitAcks()
	}
	return errors.Join(fault, stop.Err())
}
