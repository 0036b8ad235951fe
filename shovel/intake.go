package shovel

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	maxIntakeChannels = 512
	// The prefetch is fitted to windowBytes of the messages seen lately.
	firstPrefetch, maxPrefetch = 1, 1000
	windowBytes                = 4 << 20
	// maxWaiting messages on a channel make every later acknowledgement on it slow.
	maxWaiting = 48
	// While messages keep waiting, a smaller prefetch leaves fewer on each channel.
	crowdedPrefetch = 300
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
	// sinceCrowded counts messages since a consumer last left for that reason.
	sinceCrowded int
}

// consumer is one spell of reading on one channel.
type consumer struct {
	tally
	inlet    *inlet
	prefetch int
	name     string
	// leave is closed, by the loop, when it should move on.
	leave            chan struct{}
	leaving, crowded bool
	// misfit is true when its prefetch no longer suits the messages.
	misfit    atomic.Bool
	fullSince qps.Time
}

func newIntake(o *owner, queue string, read func(*amqp.Delivery) *parcel) *intake {
	return &intake{o: o, queue: queue, read: read, sinceCrowded: 2 * maxPrefetch}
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
	most := maxPrefetch
	if t.sinceCrowded < 2*maxPrefetch {
		most = crowdedPrefetch
	}
	return min(max(windowBytes/t.typicalBytes, 2), most)
}

// consume reads until the consumer should move on, and to the end of its deliveries.
func (t *intake) consume() error {
	in, err := t.pick()
	if err != nil {
		return err
	}
	t.consumers++
	c := &consumer{inlet: in, name: "rabbit-qps-" + strconv.Itoa(t.consumers), prefetch: t.fittingPrefetch(), leave: make(chan struct{})}
	c.batch = c.prefetch / 4
	deliveries, err := in.consume(t.queue, c.name, c.prefetch)
	if err != nil {
		return err
	}
	t.o.post(func() { t.o.consumers = append(t.o.consumers, c) })
	defer t.o.post(func() {
		t.o.consumers = slices.DeleteFunc(t.o.consumers, func(other *consumer) bool { return other == c })
	})

	// Deliveries go on being read until the answer comes.
	cancel := func() { t.o.start("cancelling a consumer", func() error { return in.cancel(c.name) }) }
	var shed []uint64
	for leave := c.leave; ; {
		select {
		case <-leave:
			if t.o.quorum() {
				return nil
			}
			if c.crowded {
				t.sinceCrowded = 0
			}
			leave = nil
			cancel()
		case d, ok := <-deliveries:
			if !ok && leave != nil {
				return errCancelled
			} else if !ok {
				return t.afterShedding(c, shed)
			}
			if err := in.admit(&d); err != nil {
				return err
			}
			// Bodies far larger than the prefetch was fitted to are read again
			// later. A quorum queue would not put them back in order.
			if t.o.quorum() || shed == nil && c.bytes.Load() <= 4*windowBytes {
				t.accept(c, t.read(&d))
				continue
			}
			shed, t.typicalBytes = append(shed, d.DeliveryTag), max(t.typicalBytes, len(d.Body))
			if leave != nil {
				leave = nil
				cancel()
			}
		}
	}
}

// afterShedding waits for room, since the next consumer would bring as much again.
func (t *intake) afterShedding(c *consumer, shed []uint64) error {
	err := c.inlet.shed(t.queue, shed)
	for shed != nil && err == nil && c.bytes.Load() > windowBytes && !t.o.upkeep.room.Load() {
		if !sleep(t.o.ctx, busyTick) {
			return t.o.ctx.Err()
		}
	}
	return err
}

func (t *intake) accept(c *consumer, p *parcel) {
	p.receipts, p.source = &c.inlet.receipts, &c.tally
	c.inlet.load.Add(1)
	t.sinceCrowded++
	c.bytes.Add(int64(p.bytes))
	t.typicalBytes = cmp.Or(t.typicalBytes, p.bytes)
	t.typicalBytes += (p.bytes - t.typicalBytes) / 32
	if fit := t.fittingPrefetch(); fit >= 2*c.prefetch || fit <= c.prefetch/2 {
		c.misfit.Store(true)
	}
	t.o.arrivals.put(p)
}

// rotateConsumers cancels those that should move on, and returns when to look again.
func (o *owner) rotateConsumers() qps.Time {
	room, next := o.scheduler.HasRoom() && o.parking.deadBytes < windowBytes, o.hurryFrozen()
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
			next = min(next, c.fullSince.Add(clogged))
		}
		crowded := 2*c.waiting >= c.prefetch || c.waiting >= maxWaiting && !o.quorum()
		// Without room, the prefetch is what holds the rest back. Only a full
		// consumer can be frozen.
		if c.leaving || !room || o.quorum() && !full || !stuck && !crowded && !c.misfit.Load() {
			continue
		}
		// Its acknowledgements no longer make room for more, and those that wait fall into runs.
		c.leaving, c.crowded, c.batch = true, crowded, math.MaxInt
		if close(c.leave); o.quorum() {
			o.freeze(&c.tally, func() error { return c.inlet.cancel(c.name) })
		}
	}
	return next
}
