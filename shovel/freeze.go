package shovel

import (
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// A quorum queue does not give back what a cancelled consumer holds when that
// consumer's node dies. So a consumer of one is frozen instead: it is full, and
// stays full, because none of its messages is answered until all can be. The
// price is that a crash repeats those of them that were already done.

const (
	// Done messages wait this long before those that hold them up are sent to
	// their queues, if that takes no more than maxHurried queues.
	hurryAfter = 250 * time.Millisecond
	maxHurried = 16
)

// freeze is the state of a frozen consumer.
type freeze struct {
	// cancel ends the consumer, and may block.
	cancel func() error
	// done wait to be acknowledged, and returned to be requeued.
	done, returned []*parcel
	// hurry is when to look at what holds the done ones up.
	hurry   qps.Time
	thawing bool
}

func (o *owner) freeze(t *tally, cancel func() error) {
	t.frozen = &freeze{cancel: cancel, hurry: o.now.Add(hurryAfter)}
	o.frozen[t] = true
}

// keepFrozen takes out the parcels of frozen consumers, to be answered later.
func (o *owner) keepFrozen(parcels []*parcel, requeue bool) []*parcel {
	if len(o.frozen) == 0 {
		return parcels
	}
	return slices.DeleteFunc(parcels, func(p *parcel) bool {
		t := p.source
		if t == nil || t.frozen == nil {
			return false
		}
		f := t.frozen
		if requeue {
			f.returned = append(f.returned, p)
		} else {
			f.done = append(f.done, p)
		}
		// A requeue cannot wait: the next pull needs it.
		if !f.thawing && (requeue || len(f.done) == t.unacked) {
			f.thawing = true
			o.start("cancelling a consumer", func() error {
				err := f.cancel()
				if err == nil {
					o.post(func() { o.thaw(t) })
				}
				return err
			})
		}
		return true
	})
}

// hurryFrozen keeps a few waiting messages from holding up many acknowledgements.
// It returns when to look again.
func (o *owner) hurryFrozen() qps.Time {
	next := qps.Never
	for t := range o.frozen {
		if len(t.waiters) == 0 {
			continue
		}
		if f := t.frozen; f.hurry <= o.now {
			f.hurry = o.now.Add(hurryAfter)
			t.waiters = slices.DeleteFunc(t.waiters, func(p *parcel) bool { return !p.Waiting() })
			keys := map[string]bool{}
			for _, p := range t.waiters {
				keys[p.Key] = true
			}
			if len(f.done) > 0 && len(keys) <= maxHurried {
				for key := range keys {
					o.scheduler.Spill(key)
				}
			}
		}
		next = min(next, t.frozen.hurry)
	}
	return next
}

func (o *owner) thaw(t *tally) {
	f := t.frozen
	if f == nil {
		return
	}
	t.frozen = nil
	delete(o.frozen, t)
	if len(f.returned) > 0 {
		f.returned[0].receipts.requeue(f.returned)
	}
	for _, p := range f.done {
		o.acknowledge(p)
	}
}
