package shovel

import (
	"errors"
	"time"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	declarers  = 3
	deleters   = 2
	maxPullers = 256
	// A failed declaration is tried again after declareRetry, and spoken of at most every warnEvery.
	declareRetry = 500 * time.Millisecond
	warnEvery    = 30 * time.Second
	// A quorum queue's deletion waits 5 s for a replica that is out of reach.
	slowDeletion = 2 * time.Second
)

// backlogs makes, reads and deletes the scheduler's queues.
type backlogs struct {
	known   map[*qps.Queue]*backlog
	pullers []*puller
	turn    int

	keeper keeper
	// generation goes into the names of new quorum queues. A replica that missed its
	// queue's deletion would join a new queue of the same name, and could replace its
	// messages with the old ones. Every name costs the broker an atom until it
	// restarts, so this changes only when a deletion may have missed a replica.
	generation int64
	// A queue that does not answer is slow to say so. Adopted ones are in checking
	// and failed ones in retrying, so that they hold up no new queue.
	declaring, declaringFirst, checking, retrying, deleting crew
	warned                                                  throttle
}

type backlog struct {
	mgmt.Backlog
	name string
	// adopted is true if an earlier owner may have put messages in it.
	adopted bool
	// puller made the last pull.
	puller *puller
	// youth is nil once the broker can be trusted to keep what it has confirmed.
	youth *youth
	// drained is true once it has been found fit to delete.
	drained bool
}

func (o *owner) startBacklogs() {
	o.backlogs = backlogs{
		keeper:    keeper{o.lease, o.prober},
		known:     map[*qps.Queue]*backlog{},
		pullers:   make([]*puller, max(1, min(maxPullers, int(o.consume.Config.ChannelMax)/8))),
		declaring: crew{free: declarers}, declaringFirst: crew{free: declarers},
		checking: crew{free: declarers}, retrying: crew{free: declarers}, deleting: crew{free: deleters},
	}
	o.newGeneration()
}

func (o *owner) newGeneration() {
	if o.quorum() {
		o.backlogs.generation = max(o.backlogs.generation+1, o.now.Wall().UnixMilli())
	}
}

func (o *owner) backlog(q *qps.Queue) *backlog {
	b := o.backlogs.known[q]
	if b == nil {
		b = &backlog{Backlog: mgmt.Backlog{QueueID: q.ID, Generation: o.backlogs.generation}}
		b.name, o.backlogs.known[q] = o.names.Backlog(b.Backlog), b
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
		var took time.Duration
		o.backlog(q).drained = true
		o.deleteDrained(o.backlog(q).name, func(name string) error {
			defer func(began time.Time) { took = time.Since(began) }(time.Now())
			return o.backlogs.keeper.deleteBacklog(name)
		}, func(deleted bool) {
			if !deleted {
				o.scheduler.Kept(q)
				return
			}
			if took >= slowDeletion {
				o.newGeneration()
			}
			delete(o.backlogs.known, q)
			o.scheduler.Deleted(q)
		})
	}
}

// declare tries for as long as it takes. Messages wait in memory meanwhile.
func (o *owner) declare(declarers *crew, q *qps.Queue) {
	b := *o.backlog(q)
	var failure error
	o.hire(declarers, "declaring "+b.name, func() error {
		if failure = o.backlogs.keeper.makeBacklog(b.Backlog, b.adopted); failure != nil && !errors.Is(failure, errGone) {
			sleep(o.ctx, declareRetry)
		}
		return nil
	}, func() {
		switch {
		case failure == nil:
			if o.quorum() && !b.adopted {
				o.raise(o.backlog(q))
			}
			o.scheduler.Declared(q)
		case errors.Is(failure, errGone):
			o.newGeneration()
			delete(o.backlogs.known, q)
			o.declare(&o.backlogs.declaring, q)
		default:
			if o.backlogs.warned.due(o.now, warnEvery) {
				o.log.Warn("waiting for a queue; the keys that need it wait in memory", "queue", b.name, "cause", failure)
			}
			o.declare(&o.backlogs.retrying, q)
		}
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
