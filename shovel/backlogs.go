package shovel

import (
	"errors"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	declarers  = 3
	deleters   = 2
	maxPullers = 256
)

// backlogs makes, reads and deletes the scheduler's queues.
type backlogs struct {
	known   map[*qps.Queue]*backlog
	pullers []*puller
	turn    int

	declaring, declaringFirst, deleting crew
}

type backlog struct {
	name string
	// puller made the last pull.
	puller *puller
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
		pullers:   make([]*puller, max(1, min(maxPullers, int(o.consume.Config.ChannelMax)/8))),
		declaring: crew{free: declarers}, declaringFirst: crew{free: declarers}, deleting: crew{free: deleters},
	}
}

func (o *owner) backlog(q *qps.Queue) *backlog {
	b := o.backlogs.known[q]
	if b == nil {
		b = &backlog{name: o.names.Backlog(q.ID)}
		o.backlogs.known[q] = b
	}
	return b
}

func (o *owner) nextPuller() *puller {
	o.backlogs.turn++
	slot := &o.backlogs.pullers[o.backlogs.turn%len(o.backlogs.pullers)]
	if *slot == nil {
		*slot = newPuller(o)
	}
	return *slot
}

func (o *owner) tendBacklogs(e *qps.Effects) {
	for _, pull := range e.Pulls {
		b := o.backlog(pull.From)
		first := b.puller == nil
		if first || !pull.InTurn {
			// The broker walks a channel's waiting deliveries for each acknowledgement past them.
			b.puller = o.nextPuller()
		}
		b.puller.inbox.put(pullJob{pull, b.name, first})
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
