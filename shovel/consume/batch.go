package consume

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// AnswerTimeout is how long a queue may be silent. A quorum queue with no leader never answers.
const AnswerTimeout = 10 * time.Second

// Batch is some unacknowledged messages from the front of a queue.
type Batch struct {
	Deliveries []amqp.Delivery
	// consumer is full, and so gets no more. It is left open until the batch is
	// done, since a quorum queue never takes back what a cancelled one holds if its node dies.
	consumer string
}

// Read takes up to most messages, and fewer only if the queue runs out or
// they would pass bytes, judging by the first.
func (c *Channel) Read(queue string, most, bytes int) (b Batch, err error) {
	silence := time.NewTimer(AnswerTimeout)
	defer silence.Stop()
	silent := fmt.Errorf("%s has not answered for %v", queue, AnswerTimeout)

	// Only a get tells the queue's length, and only a queue that works can answer one.
	var first amqp.Delivery
	var found bool
	answered := make(chan error, 1)
	go func() {
		var err error
		first, found, err = c.ch.Get(queue, false)
		answered <- err
	}()
	select {
	case <-silence.C:
		return b, silent
	case err := <-answered:
		if err != nil || !found {
			return b, err
		}
	}
	more := min(most-1, int(first.MessageCount), bytes/(len(first.Body)+1))
	b.Deliveries = append(make([]amqp.Delivery, 0, 1+more), first)
	if err := c.track(&first); err != nil || more == 0 {
		return b, err
	}

	var deliveries <-chan amqp.Delivery
	for b.consumer, deliveries, err = c.startConsumer(queue, more); err == nil && more > 0; more-- {
		silence.Reset(AnswerTimeout)
		select {
		case <-silence.C:
			return b, silent
		case d, open := <-deliveries:
			if !open {
				return b, session.ErrCancelled
			}
			b.Deliveries, err = append(b.Deliveries, d), c.track(&d)
		}
	}
	return b, err
}

// Cancel must come before any of a batch is acknowledged, or more would be delivered.
func (c *Channel) Cancel(b Batch) error {
	if b.consumer == "" {
		return nil
	}
	return c.ch.Cancel(b.consumer, true)
}

// Ack acknowledges a whole batch.
func (c *Channel) Ack(b Batch) error {
	err := c.Cancel(b)
	for _, d := range b.Deliveries {
		c.Done(d.DeliveryTag)
	}
	c.Flush(true)
	return err
}
