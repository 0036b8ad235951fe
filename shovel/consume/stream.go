package consume

import (
	"cmp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// The prefetch is fitted to prefetchBytes of the messages seen lately.
const (
	firstPrefetch, maxPrefetch = 16, 3000
	prefetchBytes              = 8 << 20
)

func fittingPrefetch(bytes int) int { return min(max(prefetchBytes/bytes, 2), maxPrefetch) }

// cancelInOrder cancels a consumer, whose first delivery had the given tag, when nothing is on
// its way to it. A quorum queue before RabbitMQ 4 would take that back, and deliver it out of order.
func (c *Channel) cancelInOrder(queue, name string, first uint64) error {
	c.holding.Store(true)
	defer c.holding.Store(false)
	for c.unackedFrom(first) < c.Prefetch() {
		q, err := c.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err != nil {
			return err
		}
		if q.Messages == 0 && q.Consumers > 0 {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return c.ch.Cancel(name, false)
}

// Stream hands over a queue's messages, in order, until the channel or the queue is gone.
func (c *Channel) Stream(queue string, take func(*amqp.Delivery)) error {
	// typicalBytes is a moving average.
	typicalBytes := 0
	for prefetch := firstPrefetch; ; {
		name, deliveries, err := c.startConsumer(queue, prefetch)
		if err != nil {
			return err
		}
		// A consumer's prefetch is fixed, so one that no longer suits is replaced.
		var cancelled chan error
		first := c.nextTag()
		for d := range deliveries {
			if err := c.track(&d); err != nil {
				return err
			}
			size := len(d.Body) + 1
			typicalBytes = cmp.Or(typicalBytes, size)
			typicalBytes += (size - typicalBytes) / 32
			take(&d)
			if fit := fittingPrefetch(typicalBytes); cancelled == nil && (fit >= 2*prefetch || fit <= prefetch/2) {
				cancelled = make(chan error, 1)
				go func() { cancelled <- c.cancelInOrder(queue, name, first) }()
			}
		}
		if cancelled == nil {
			return session.ErrCancelled
		}
		if err := <-cancelled; err != nil {
			return err
		}
		prefetch = fittingPrefetch(typicalBytes)
	}
}
