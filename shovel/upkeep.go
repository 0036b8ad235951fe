package shovel

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/rules"
)

const (
	countEvery     = time.Second
	healEvery      = 2 * time.Second
	electionTime   = time.Second
	directoryEvery = 5 * time.Second
	// Listing every queue is costly when there are thousands.
	namespacesEvery = time.Minute
)

// upkeep is what the owner does now and then.
type upkeep struct {
	counted      qps.Time
	dead, unread int
	namespaces   []string
	listed       qps.Time
	// room is the scheduler's HasRoom, for other goroutines.
	room atomic.Bool
}

func (o *owner) startUpkeep() {
	o.upkeep.namespaces, o.upkeep.listed = o.listing.Namespaces, o.now
	o.tasks.Go(func() {
		retry := newRetry(o.log)
		for sleep(o.ctx, healEvery) {
			if err := o.heal(); err != nil && !errors.Is(err, errUncounted) && o.broken.Err() == nil {
				retry.after(o.ctx, "cannot check rabbit-qps's queues and exchanges", err)
			}
		}
	})
	if o.rules.Load() == nil {
		return
	}
	o.tasks.Go(func() {
		retry := newRetry(o.log)
		for sleep(o.ctx, directoryEvery) {
			if !o.rules.Load().Current().NeedsDirectory() {
				o.directory.Store(nil)
			} else if err := o.refreshDirectory(); err != nil {
				retry.after(o.ctx, "cannot list destinations for the rules; the last listing stays", err)
			}
		}
	})
}

// heal declares again whatever an operator has deleted, and counts what waits in the fixed queues.
func (o *owner) heal() error {
	marked := make(chan stateMark, 1)
	o.post(func() { marked <- o.journal.mark() })
	var before stateMark
	select {
	case before = <-marked:
	case <-o.ctx.Done():
		return nil
	}
	if err := mgmt.Declare(o.consume.Connection, o.names, o.queueType, o.survey.TakenOver()); err != nil {
		return err
	}
	if err := o.bindCommands(); err != nil {
		return err
	}
	var lengths [3]int
	for i, name := range []string{o.names.State, o.names.Dead, o.names.Ingress} {
		q, err := o.prober.inspect(name)
		// A quorum queue that seems purged may only be choosing a leader.
		if name == o.names.State && q.Messages < before.messages && o.quorum() && sleep(o.ctx, electionTime) {
			q, err = o.prober.inspect(name)
		}
		if err != nil {
			return err
		}
		lengths[i] = q.Messages
	}
	o.post(func() {
		o.checkState(before, lengths[0])
		o.upkeep.dead, o.upkeep.unread = lengths[1], lengths[2]
	})
	return nil
}

// directoryFor waits for a first listing, if the rules choose from one.
func (o *owner) directoryFor(set *rules.Set) *rules.Directory {
	directory := o.directory.Load()
	if directory != nil || !set.NeedsDirectory() {
		return directory
	}
	for retry := newRetry(o.log); directory == nil; directory = o.directory.Load() {
		if err := o.refreshDirectory(); err != nil && !retry.after(o.ctx, "waiting for the management API to list destinations for the rules", err) {
			break
		}
	}
	return directory
}

func (o *owner) refreshDirectory() error {
	queues, exchanges, err := o.api.Directory(o.ctx)
	if err == nil {
		o.directory.Store(rules.NewDirectory(queues, exchanges))
	}
	return err
}

// keepUp refreshes the gauges, and returns when it is next due.
func (o *owner) keepUp() qps.Time {
	if o.now.Sub(o.upkeep.counted) >= countEvery {
		o.reviewState(o.count().KeysInDebt)
	}
	return o.upkeep.counted.Add(countEvery)
}

func (o *owner) count() *admin.Totals {
	t := o.scheduler.Totals()
	gauges := &admin.Totals{
		Waiting: t.Waiting, WaitingKeys: t.WaitingKeys, KeysInDebt: t.InDebt, Delayed: t.Delayed,
		Dead: o.upkeep.dead, Unread: o.upkeep.unread, Queues: t.Queues, MemoryBytes: t.Bytes,
		OldestWaitSeconds: o.secondsSince(t.Oldest),
	}
	o.upkeep.counted = o.now
	o.gauges.Store(gauges)
	return gauges
}

func (o *owner) secondsSince(t qps.Time) float64 {
	if t == 0 {
		return 0
	}
	return max(o.now.Sub(t), 0).Seconds()
}
