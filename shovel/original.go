package shovel

import (
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errOriginalRunning = errors.New("rabbit-qps-exchange is still reading qps_unknown_queue: stop it")

// displaceOriginal sends new messages to ingress, if the Node original has left
// its queues bound.
func (o *owner) displaceOriginal(ctx context.Context) error {
	if len(o.listing.Legacy) == 0 && !o.listing.LegacyUnknown {
		return nil
	}
	for retry := newRetry(o.log); o.listing.LegacyUnknown; {
		q, err := o.prober.inspect(o.names.LegacyUnknown)
		if err != nil {
			return err
		}
		if q.Consumers == 0 {
			break
		}
		if !retry.after(ctx, "waiting to take over", errOriginalRunning) {
			return ctx.Err()
		}
	}
	// It may have made more queues since the last listing.
	var err error
	if o.listing, err = o.api.List(ctx); err != nil {
		return err
	}
	o.log.Info("taking over from rabbit-qps-exchange", "key_queues", len(o.listing.Legacy))
	return o.api.TakeOver(ctx, o.consume.Connection, o.listing)
}

// drainOriginal reads its queues as if they were the front of ingress, oldest
// first, and has each deleted once all its messages are acknowledged.
func (o *owner) drainOriginal(ingress *intake) error {
	queues := slices.Clone(o.listing.Legacy)
	if o.listing.LegacyUnknown {
		queues = append(queues, o.names.LegacyUnknown)
	}
	for _, queue := range queues {
		// The one more is let go when the queue has been read to its end.
		count := &tally{unacked: 1, batch: ackBatch}
		count.emptied = func() { o.deleteOriginal(queue) }
		for left := 1; left > 0; {
			in, err := ingress.pick()
			if err != nil {
				return err
			}
			b := bite{inlet: in, queue: queue, count: maxPrefetch, bytes: windowBytes, quorum: o.quorum(), take: func(d *amqp.Delivery) {
				p := o.reader.published(d)
				p.receipts, p.source = &in.receipts, count
				in.load.Add(1)
				o.arrivals.put(p)
			}}
			if left, err = b.read(); err != nil {
				return err
			}
			for !o.arrivals.empty() || !o.upkeep.room.Load() {
				if !sleep(o.ctx, busyTick/10) {
					return nil
				}
			}
		}
		o.post(func() {
			if count.unacked--; count.unacked == 0 {
				count.emptied()
			}
		})
	}
	return nil
}

// deleteOriginal tries again for as long as the queue has a consumer, as when our own acknowledgements are still on their way.
func (o *owner) deleteOriginal(queue string) {
	o.deleteDrained(queue, o.backlogs.keeper.deleteLegacy, func(deleted bool) {
		if !deleted {
			time.AfterFunc(time.Second, func() { o.post(func() { o.deleteOriginal(queue) }) })
		}
	})
}
