package shovel

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	declarers  = 3
	deleters   = 2
	maxPullers = 256
	// A failed declaration is tried again after declareRetry, and spoken of at most every warnEvery.
	declareRetry = 500 * time.Millisecond
	warnEvery    = 30 * time.Second
)

// backlogs makes, reads and deletes the scheduler's queues.
type backlogs struct {
	known   map[*qps.Queue]*backlog
	pullers []*puller
	turn    int

	keeper keeper
	// A queue that does not answer is slow to say so. Adopted ones are in checking
	// and failed ones in retrying, so that they hold up no new queue.
	declaring, declaringFirst, checking, retrying, deleting crew
	warned                                                  throttle
}

type backlog struct {
	name string
	// adopted is true if an earlier owner may have put messages in it.
	adopted bool
	// puller made the last pull.
	puller *puller
}

func (o *owner) startBacklogs() {
	o.backlogs = backlogs{
		keeper:    keeper{o.lease, o.prober},
		known:     map[*qps.Queue]*backlog{},
		pullers:   make([]*puller, max(1, min(maxPullers, int(o.consume.Config.ChannelMax)/8))),
		declaring: crew{free: declarers}, declaringFirst: crew{free: declarers},
		checking: crew{free: declarers}, retrying: crew{free: declarers}, deleting: crew{free: deleters},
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
		if o.backlog(q).adopted {
			declarers = &o.backlogs.checking
		} else if q.ID.Kind != qps.LineQueue {
			// There are few of these, and much waits for each.
			declarers = &o.backlogs.declaringFirst
		}
		o.declare(declarers, q)
	}
	for _, q := range e.Deletes {
		name := o.backlog(q).name
		delete(o.backlogs.known, q)
		o.deleteDrained(name, o.backlogs.keeper.deleteBacklog, func(deleted bool) {
			if deleted {
				o.scheduler.Deleted(q)
			} else {
				o.scheduler.Kept(q)
			}
		})
	}
}

// declare tries for as long as it takes. Messages wait in memory meanwhile.
func (o *owner) declare(declarers *crew, q *qps.Queue) {
	b := *o.backlog(q)
	var failure error
	o.hire(declarers, "declaring "+b.name, func() error {
		if failure = o.backlogs.keeper.makeBacklog(q.ID, b.adopted); failure != nil {
			sleep(o.ctx, declareRetry)
		}
		return nil
	}, func() {
		if failure == nil {
			o.scheduler.Declared(q)
			return
		}
		if o.backlogs.warned.due(o.now, warnEvery) {
			o.log.Warn("waiting for a queue; the keys that need it wait in memory", "queue", b.name, "cause", failure)
		}
		o.declare(&o.backlogs.retrying, q)
	})
}

// deleteDrained deletes a queue that has no consumer. If someone has put a
// message in it, the session ends and the next one reads it.
func (o *owner) deleteDrained(name string, remove func(name string) error, then func(deleted bool)) {
	var deleted bool
	o.hire(&o.backlogs.deleting, "deleting "+name, func() error {
		err := remove(name)
		if deleted = err == nil; errors.Is(err, errMayHold) {
			return nil
		}
		return err
	}, func() { then(deleted) })
}

// adoptBacklogs gives the scheduler the queues that earlier owners left.
func (o *owner) adoptBacklogs(ctx context.Context) error {
	lengths := make([]int, len(o.listing.Backlogs))
	var counting errgroup.Group
	counting.SetLimit(probeChannels)
	for i, id := range o.listing.Backlogs {
		counting.Go(func() error {
			// One that cannot be counted is declared, which finds out why.
			q, _ := o.prober.inspect(o.names.Backlog(id))
			lengths[i] = q.Messages
			return ctx.Err()
		})
	}
	if err := counting.Wait(); err != nil {
		return err
	}
	doubtful := map[string]bool{}
	for i, id := range o.listing.Backlogs {
		b := o.backlog(o.scheduler.Adopt(id, lengths[i]))
		b.adopted, doubtful[b.name] = true, lengths[i] == 0
	}
	return o.backlogs.keeper.clearMarks(ctx, doubtful)
}
