package shovel

import (
	"math"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// biteTimeout ends the wait for messages that someone else has taken or purged.
const biteTimeout = 5 * time.Second

// bite reads a bounded number of messages from the front of a queue, and leaves
// no consumer behind. They are not acknowledged.
type bite struct {
	inlet *inlet
	queue string
	// count is the most to read. bytes, which falls as they are read, may be
	// passed by one message.
	count, bytes int
	quorum       bool
	take         func(*amqp.Delivery)
}

// read returns how many messages the queue had left.
func (b *bite) read() (left int, err error) {
	for wanted := b.count; ; {
		// Only a get tells the queue's length, and a message's size, before committing.
		d, ok, err := b.inlet.ch.Get(b.queue, false)
		if err != nil || !ok {
			return 0, err
		}
		if err := b.inlet.admit(&d); err != nil {
			return 0, err
		}
		b.accept(&d)
		left, wanted = int(d.MessageCount), wanted-1
		more := min(wanted, left, math.MaxUint16, (b.bytes+len(d.Body))/(len(d.Body)+1))
		if more <= 0 {
			return left, nil
		}
		// A consumer costs three more round trips.
		if more > 2 {
			taken, err := b.consume(more)
			return left - taken, err
		}
	}
}

func (b *bite) accept(d *amqp.Delivery) {
	b.bytes -= len(d.Body)
	b.take(d)
}

func (b *bite) consume(count int) (taken int, err error) {
	ch, name := b.inlet.ch, "rabbit-qps-pull-"+strconv.FormatUint(b.inlet.lastTag, 10)
	if err := ch.Qos(count, 0, false); err != nil {
		return 0, err
	}
	deliveries, err := ch.Consume(b.queue, name, false, false, false, true, nil)
	if err != nil {
		return 0, err
	}
	var shed []uint64
	timeout := time.NewTimer(biteTimeout)
	defer timeout.Stop()
	for cancelled := false; ; {
		if !cancelled && (taken == count || shed != nil) {
			timeout.Reset(0)
		}
		select {
		case <-timeout.C:
			if err := ch.Cancel(name, false); err != nil {
				return 0, err
			}
			cancelled = true
		case d, ok := <-deliveries:
			switch {
			case !ok && !cancelled:
				return 0, errCancelled
			case !ok:
				return taken, requeue(ch, b.queue, shed)
			}
			if err := b.inlet.admit(&d); err != nil {
				return 0, err
			}
			if b.bytes <= 0 && !b.quorum {
				shed = append(shed, d.DeliveryTag)
				continue
			}
			taken++
			b.accept(&d)
			if !cancelled {
				timeout.Reset(biteTimeout)
			}
		}
	}
}

// awaitLength gives a quorum queue a moment to take in requeued messages.
func awaitLength(ch *amqp.Channel, queue string, length int) error {
	for pause := time.Millisecond; length > 0 && pause < time.Second; pause *= 2 {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err != nil || q.Messages >= length {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}
