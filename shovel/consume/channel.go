// Package consume reads queues, without end or a batch at a time, and acknowledges what it is told is done.
package consume

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// Acknowledgements wait ackDelay for others to share a frame with.
	ackDelay = 20 * time.Millisecond
	// skipAfter is how long they wait for an earlier delivery. The broker is slow to acknowledge past one.
	skipAfter = 250 * time.Millisecond
)

// deliveryBytes is about the memory of a message besides its body.
const deliveryBytes = 1 << 10

var errSkipped = errors.New("a delivery went missing")

type status uint8

const (
	pending status = iota
	done
	acked
)

// Channel tracks the deliveries of one AMQP channel. One goroutine reads, and another may acknowledge.
type Channel struct {
	ch *amqp.Channel
	// window may be nil.
	window    *Window
	prefetch  atomic.Int64
	consumers int
	// holding keeps acknowledgements back, so that a consumer fills up.
	holding atomic.Bool

	mu sync.Mutex
	// deliveries have the tags after base. The first ready of them are not pending.
	base       uint64
	deliveries []delivery
	ready      int
	// done counts those that wait for their acknowledgement, since doneSince.
	done, unacked int
	doneSince     time.Time
}

type delivery struct {
	bytes  int32
	status status
}

// New takes over a channel. Its deliveries count against the window, if there is one.
func New(ch *amqp.Channel, window *Window) *Channel { return &Channel{ch: ch, window: window} }

// Prefetch is that of its newest consumer.
func (c *Channel) Prefetch() int { return int(c.prefetch.Load()) }

func (c *Channel) startConsumer(queue string, prefetch int) (name string, deliveries <-chan amqp.Delivery, err error) {
	if c.prefetch.Swap(int64(prefetch)) != int64(prefetch) {
		if err := c.ch.Qos(prefetch, 0, false); err != nil {
			return "", nil, err
		}
	}
	c.consumers++
	name = "rabbit-qps-" + strconv.Itoa(c.consumers)
	// A refusal closes the channel, and with it the deliveries.
	deliveries, err = c.ch.Consume(queue, name, false, false, false, true, nil)
	return name, deliveries, err
}

// track checks that no delivery was skipped, as acknowledging past it would lose it.
func (c *Channel) track(d *amqp.Delivery) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.DeliveryTag != c.base+uint64(len(c.deliveries))+1 {
		return errSkipped
	}
	c.deliveries = append(c.deliveries, delivery{bytes: int32(deliveryBytes + len(d.Body))})
	c.unacked++
	c.window.add(deliveryBytes + len(d.Body))
	return nil
}

// Done lets a delivery be acknowledged by a later Flush.
func (c *Channel) Done(tag uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := &c.deliveries[tag-c.base-1]
	d.status = done
	c.window.add(-int(d.bytes))
	if c.done++; c.done == 1 {
		c.doneSince = time.Now()
	}
	for c.ready < len(c.deliveries) && c.deliveries[c.ready].status != pending {
		c.ready++
	}
}

// Unacked counts the deliveries whose acknowledgement has not been sent.
func (c *Channel) Unacked() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unacked
}

func (c *Channel) nextTag() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.base + uint64(len(c.deliveries)) + 1
}

func (c *Channel) unackedFrom(tag uint64) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, d := range c.deliveries {
		if d.status != acked && c.base+uint64(i)+1 >= tag {
			n++
		}
	}
	return n
}

// Flush sends the acknowledgements that are due, or all, and reports whether any are left.
// A failure to send closes the channel, which its reader reports.
func (c *Channel) Flush(all bool) (left bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done == 0 || c.holding.Load() && !all {
		return c.done > 0
	}
	waited := time.Since(c.doneSince)
	if c.ready > 0 && (all || waited >= ackDelay/2 || c.ready >= c.Prefetch()/8) {
		var last uint64
		for i, d := range c.deliveries[:c.ready] {
			if d.status == done {
				last, c.done, c.unacked = c.base+uint64(i)+1, c.done-1, c.unacked-1
			}
		}
		// The broker refuses a tag that it has had already.
		_ = c.ch.Ack(last, true)
		c.base, c.deliveries, c.ready = c.base+uint64(c.ready), c.deliveries[c.ready:], 0
		c.doneSince, waited = time.Now(), 0
	}
	for i := 0; c.done > 0 && (all || waited >= skipAfter); i++ {
		if d := &c.deliveries[i]; d.status == done {
			d.status, c.done, c.unacked = acked, c.done-1, c.unacked-1
			_ = c.ch.Ack(c.base+uint64(i)+1, false)
		}
	}
	return c.done > 0
}

// FlushEvery is how often to call Flush while it reports some left.
const FlushEvery = ackDelay / 2
