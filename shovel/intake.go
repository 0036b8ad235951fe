package shovel

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	maxIntakeChannels = 512
	// The prefetch is fitted to windowBytes of the messages seen lately.
	firstPrefetch, maxPrefetch = 16, 1000
	windowBytes                = 12 << 20
	// maxWaiting messages on a channel make every later acknowledgement on it slow.
	maxWaiting = 48
	// clogged is how long a consumer may stay full of messages that are not confirmed.
	clogged = 250 * time.Millisecond
)

// intake reads a queue without end. Messages that wait stay unacknowledged, so
// whenever some have gathered it moves on to another channel. Only one of its
// consumers is ever active, which keeps the queue's order.
type intake struct {
	o     *owner
	queue string
	read  func(*amqp.Delivery) *parcel
	pool  []*inlet
	// typicalBytes is a moving average.
	typicalBytes int
	consumers    int
}

// inlet is a channel that messages are read on.
type inlet struct {
	receipts
	lastTag uint64
}

var errSkipped = errors.New("a delivery went missing")

// admit checks that no delivery was skipped, as acknowledging past it would lose it.
func (in *inlet) admit(d *amqp.Delivery) error {
	if in.lastTag++; d.DeliveryTag != in.lastTag {
		return errSkipped
	}
	return nil
}

// consumer is one spell of reading on one channel.
type consumer struct {
	tally
	inlet    *inlet
	prefetch int
	// cancel may be called from any goroutine.
	cancel func()
	// misfit is true when its prefetch no longer suits the messages.
	misfit    atomic.Bool
	fullSince qps.Time
}

func newIntake(o *owner, queue string, read func(*amqp.Delivery) *parcel) *intake {
	return &intake{o: o, queue: queue, read: read}
}

// pick finds an idle channel, or a new one, or else the least loaded.
func (t *intake) pick() (*inlet, error) {
	if len(t.pool) > 0 {
		least := slices.MinFunc(t.pool, func(a, b *inlet) int { return cmp.Compare(a.load.Load(), b.load.Load()) })
		// Half of a small channel_max is left for pulls and probes.
		if least.load.Load() == 0 || len(t.pool) >= min(maxIntakeChannels, int(t.o.consume.Config.ChannelMax)/4) {
			return least, nil
		}
	}
	ch, err := t.o.channel(t.o.consume)
	if err != nil {
		return nil, err
	}
	in := &inlet{receipts: receipts{ch: ch}}
	t.pool = append(t.pool, in)
	return in, nil
}

func (t *intake) run() error {
	for {
		if err := t.consume(); err != nil {
			return err
		}
	}
}

func (t *intake) fittingPrefetch() int {
	if t.typicalBytes == 0 {
		return firstPrefetch
	}
	return min(max(windowBytes/t.typicalBytes, 2), maxPrefetch)
}

// consume reads until the consumer is cancelled, and to the end of its deliveries.
func (t *intake) consume() error {
	in, err := t.pick()
	if err != nil {
		return err
	}
	t.consumers++
	name := "rabbit-qps-" + strconv.Itoa(t.consumers)
	c := &consumer{inlet: in, prefetch: t.fittingPrefetch()}
	c.batch = c.prefetch / 4
	if err := in.ch.Qos(c.prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := in.ch.Consume(t.queue, name, false, false, false, false, nil)
	if err != nil {
		return err
	}
	var cancelling atomic.Bool
	cancelled := make(chan error, 1)
	c.cancel = sync.OnceFunc(func() {
		cancelling.Store(true)
		go func() { cancelled <- in.ch.Cancel(name, false) }()
	})
	t.o.post(func() { t.o.consumers = append(t.o.consumers, c) })

	var shed []uint64
	for d := range deliveries {
		if err := in.admit(&d); err != nil {
			return err
		}
		// Bodies far larger than the prefetch was fitted to are read again
		// later. A quorum queue would not put them back in order.
		if !t.o.quorum() && (shed != nil || c.bytes.Load() > 3*windowBytes) {
			shed, t.typicalBytes = append(shed, d.DeliveryTag), max(t.typicalBytes, len(d.Body))
			c.cancel()
			continue
		}
		t.accept(c, t.read(&d))
	}
	if !cancelling.Load() {
		return errCancelled
	}
	if err := cmp.Or(<-cancelled, requeue(in.ch, t.queue, shed)); err != nil {
		return err
	}
	t.o.post(func() {
		in.frozen = false
		t.o.consumers = slices.DeleteFunc(t.o.consumers, func(other *consumer) bool { return other == c })
	})
	for shed != nil && c.bytes.Load() > windowBytes && !t.o.upkeep.room.Load() && sleep(t.o.ctx, busyTick) {
		continue
	}
	return nil
}

func (t *intake) accept(c *consumer, p *parcel) {
	p.receipts, p.source = &c.inlet.receipts, &c.tally
	c.inlet.load.Add(1)
	c.bytes.Add(int64(p.bytes))
	t.typicalBytes = cmp.Or(t.typicalBytes, p.bytes)
	t.typicalBytes += (p.bytes - t.typicalBytes) / 32
	if fit := t.fittingPrefetch(); fit >= 2*c.prefetch || fit <= c.prefetch/2 {
		c.misfit.Store(true)
	}
	t.o.arrivals.put(p)
}

// requeue returns once the queue has the deliveries back.
func requeue(ch *amqp.Channel, queue string, tags []uint64) error {
	if len(tags) == 0 {
		return nil
	}
	for _, tag := range tags {
		if err := ch.Nack(tag, false, true); err != nil {
			return err
		}
	}
	_, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return err
}

// rotateConsumers cancels those that should move on, and returns when to look again.
func (o *owner) rotateConsumers() qps.Time {
	room, next := o.scheduler.HasRoom() && o.parking.deadBytes < windowBytes, qps.Never
	o.upkeep.room.Store(room)
	for _, c := range o.consumers {
		full := c.unacked >= c.prefetch
		if !full {
			c.fullSince = 0
		} else if c.fullSince == 0 {
			c.fullSince = o.now
		}
		stuck := full && o.now.Sub(c.fullSince) >= clogged
		if full && !stuck {
			next = c.fullSince.Add(clogged)
		}
		// Without room, the prefetch is what holds the rest back. A quorum queue
		// requeues what is on its way at a cancel, out of order, so nothing may be.
		if !room || o.quorum() && !full {
			continue
		}
		if stuck || c.misfit.Load() || c.waiting >= min(maxWaiting, c.prefetch/2) {
			c.inlet.frozen = o.quorum()
			c.cancel()
		}
	}
	return next
}
