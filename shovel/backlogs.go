package shovel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	declarers = 4
	deleters  = 2
)

// backlogs makes, reads and deletes the scheduler's queues.
type backlogs struct {
	known   map[*qps.Queue]*backlog
	pullers []*puller
	made    int

	declaring, declaringFirst, deleting crew
}

type backlog struct {
	name string
	// puller is always the same one, so that the queue sees our requeues and
	// pulls in the order that we made them.
	puller *puller
	pulled bool
}

// crew runs jobs beside the loop, a few at a time.
type crew struct {
	free    int
	waiting []func()
}

func (o *owner) hire(c *crew, doing string, job func() error, then func()) {
	begin := func() {
		o.start(doing, func() error {
			if err := job(); err != nil {
				return err
			}
			o.post(func() {
				c.free++
				then()
				c.dispatch()
			})
			return nil
		})
	}
	c.waiting = append(c.waiting, begin)
	c.dispatch()
}

func (c *crew) dispatch() {
	for ; c.free > 0 && len(c.waiting) > 0; c.waiting = c.waiting[1:] {
		c.free--
		c.waiting[0]()
		c.waiting[0] = nil
	}
}

func (o *owner) startBacklogs() {
	o.backlogs = backlogs{
		known:     map[*qps.Queue]*backlog{},
		pullers:   make([]*puller, max(1, min(qps.MaxPulls, int(o.consume.Config.ChannelMax)/8))),
		declaring: crew{free: declarers}, declaringFirst: crew{free: declarers}, deleting: crew{free: deleters},
	}
}

func (o *owner) backlog(q *qps.Queue) *backlog {
	b := o.backlogs.known[q]
	if b == nil {
		slot := &o.backlogs.pullers[o.backlogs.made%len(o.backlogs.pullers)]
		if *slot == nil {
			*slot = newPuller(o)
		}
		o.backlogs.made++
		b = &backlog{name: o.names.Backlog(q.ID), puller: *slot}
		o.backlogs.known[q] = b
	}
	return b
}

func (o *owner) tendBacklogs(e *qps.Effects) {
	for _, pull := range e.Pulls {
		b := o.backlog(pull.From)
		b.puller.inbox.put(pullJob{pull, b.name, !b.pulled})
		b.pulled = true
	}
	for _, q := range e.Declares {
		declarers := &o.backlogs.declaring
		if q.ID.Kind != qps.LineQueue {
			// There are few of these, and much waits for each.
			declarers = &o.backlogs.declaringFirst
		}
		o.hire(declarers, "declaring a queue", func() error { return o.declare(q.ID) }, func() { o.scheduler.Declared(q) })
	}
	for _, q := range e.Deletes {
		name := o.backlog(q).name
		delete(o.backlogs.known, q)
		o.deleteDrained(name, o.quorum(), func(deleted bool) {
			if deleted {
				o.scheduler.Deleted(q)
			} else {
				// It lingers, and is tried again.
				o.scheduler.Declared(q)
			}
		})
	}
}

// declare tries for as long as it takes. Messages wait in memory meanwhile.
func (o *owner) declare(id qps.QueueID) error {
	retry := newRetry(o.log)
	for {
		err := o.api.DeclareBacklog(o.ctx, id, o.queueType)
		if err == nil || !retry.after(o.ctx, "waiting for the management API to make a queue", err) {
			return err
		}
	}
}

var errNotEmpty = errors.New("it is not empty after all")

// deleteDrained deletes a queue that has no consumer. If someone has put a
// message in it, the session ends and the next one reads it.
func (o *owner) deleteDrained(name string, quorum bool, then func(deleted bool)) {
	var deleted bool
	o.hire(&o.backlogs.deleting, "deleting "+name, func() (err error) {
		deleted, err = o.prober.deleteIfEmpty(name, quorum)
		switch {
		case errors.Is(err, errHeld):
			return nil
		case err == nil && !deleted:
			return errNotEmpty
		}
		return err
	}, func() { then(deleted) })
}

// puller reads backlog queues on one channel, one pull at a time.
type puller struct {
	o     *owner
	inbox *mailbox[pullJob]
	inlet inlet
}

type pullJob struct {
	qps.Pull
	queue string
	// first is true for this owner's first pull from the queue.
	first bool
}

func newPuller(o *owner) *puller {
	p := &puller{o: o, inbox: newMailbox[pullJob]()}
	o.start("reading a backlog", p.run)
	return p
}

func (p *puller) run() (err error) {
	if p.inlet.ch, err = p.o.channel(p.o.consume); err != nil {
		return err
	}
	for {
		select {
		case <-p.o.ctx.Done():
			return nil
		case <-p.inbox.ready:
		}
		for _, job := range p.inbox.take() {
			if err := p.do(job); err != nil {
				return fmt.Errorf("%s: %w", job.queue, err)
			}
		}
	}
}

func (p *puller) do(job pullJob) error {
	o := p.o
	if err := awaitLength(p.inlet.ch, job.queue, job.Expect); err != nil {
		return err
	}
	if job.Discard {
		_, err := p.inlet.ch.QueuePurge(job.queue, false)
		if err == nil {
			o.post(func() { o.scheduler.Pulled(job.From, nil, 0) })
		}
		return err
	}
	var parcels []*parcel
	// A quorum queue gives back requeued messages first, but in any order.
	requeued := 0
	b := bite{inlet: &p.inlet, queue: job.queue, count: job.Count, bytes: job.Bytes, quorum: o.quorum(), take: func(d *amqp.Delivery) {
		if d.Redelivered && requeued == len(parcels) {
			requeued++
		}
		parcels = append(parcels, o.reader.pulled(d))
	}}
	left, err := b.read()
	for o.quorum() && job.first && err == nil && left > 0 && requeued == len(parcels) && b.bytes > 0 {
		b.count = len(parcels)
		left, err = b.read()
	}
	if err != nil {
		return err
	}
	messages := make([]*qps.Message, len(parcels))
	for i, parcel := range parcels {
		parcel.receipts, parcel.scheduled, messages[i] = &p.inlet.receipts, true, &parcel.Message
	}
	o.post(func() {
		for _, parcel := range parcels {
			parcel.open()
		}
		if o.quorum() {
			slices.SortStableFunc(messages[:requeued], func(a, b *qps.Message) int { return cmp.Compare(parcelOf(a).serial, parcelOf(b).serial) })
		}
		o.scheduler.Pulled(job.From, messages, left)
	})
	return nil
}
