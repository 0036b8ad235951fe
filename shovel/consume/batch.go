package consume

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// AnswerTimeout is how long a queue may be silent. A quorum queue with no leader never answers.
const AnswerTimeout = 10 * time.Second

const idleCheck = time.Second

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
	b.consumer, err = c.read(queue, most, bytes, func(d *amqp.Delivery) { b.Deliveries = append(b.Deliveries, *d) })
	return b, err
}

// Drain hands over a queue's messages as they come, until it is empty.
func (c *Channel) Drain(queue string, take func(*amqp.Delivery)) error {
	for taken := true; taken; {
		taken = false
		// No acknowledgement may make room for more before the consumer is cancelled.
		c.holding.Store(true)
		consumer, err := c.read(queue, maxPrefetch/2, prefetchBytes, func(d *amqp.Delivery) { taken = true; take(d) })
		if err == nil {
			err = c.Cancel(Batch{consumer: consumer})
		}
		if c.holding.Store(false); err != nil {
			return err
		}
		c.Flush(false)
	}
	return nil
}

func (c *Channel) read(queue string, most, bytes int, take func(*amqp.Delivery)) (consumer string, err error) {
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
	case <-time.After(AnswerTimeout):
		return "", silent
	case err := <-answered:
		if err != nil || !found {
			return "", err
		}
	}
	more := min(most-1, int(first.MessageCount), bytes/(len(first.Body)+1))
	if err := c.track(&first); err != nil {
		return "", err
	}
	if take(&first); more == 0 {
		return "", nil
	}

	consumer, deliveries, err := c.startConsumer(queue, more)
	idle := time.NewTimer(idleCheck)
	defer idle.Stop()
	for heard := time.Now(); err == nil && more > 0; idle.Reset(idleCheck) {
		select {
		case d, open := <-deliveries:
			if !open && consumer == "" {
				return "", nil
			} else if !open {
				return "", session.ErrCancelled
			}
			if err = c.track(&d); err == nil {
				take(&d)
			}
			more, heard = more-1, time.Now()
		case <-idle.C:
			// The count included messages that have expired, or been purged, since.
			var q amqp.Queue
			if q, err = c.ch.QueueDeclarePassive(queue, true, false, false, false, nil); err == nil && q.Messages == 0 && q.Consumers > 0 {
				err, consumer = c.ch.Cancel(consumer, false), ""
			} else if time.Since(heard) > AnswerTimeout {
				err = silent
			}
		}
	}
	return consumer, err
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
