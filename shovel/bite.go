package shovel

import (
	"math"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// biteTimeout ends the wait for messages that someone else has taken or purged.
	biteTimeout = 5 * time.Second
	maxGets     = 8
)

// bite reads a bounded number of messages from the front of a queue. They are
// not acknowledged.
type bite struct {
	inlet *inlet
	queue string
	// count is the most to read. bytes, which falls as they are read, may be
	// passed by one message.
	count, bytes int
	quorum       bool
	take         func(*amqp.Delivery)
	// keep, if set, is given a consumer to freeze, with the last so many messages
	// taken. Otherwise none is left behind.
	keep func(consumer string, messages int)
}

// read returns how many messages the queue had left.
func (b *bite) read() (left int, err error) {
	for wanted := b.count; ; {
		// Only a get tells the queue's length, and a message's size, before committing.
		d, ok, err := b.inlet.get(b.queue)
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
		// A consumer costs more round trips, and a frozen one more repeats after a crash.
		if more > 2 && b.keep == nil || more > maxGets {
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
	name := "rabbit-qps-pull-" + strconv.FormatUint(b.inlet.lastTag, 10)
	deliveries, err := b.inlet.consume(b.queue, name, count)
	if err != nil {
		return 0, err
	}
	var shed []uint64
	timeout := time.NewTimer(biteTimeout)
	defer timeout.Stop()
	for cancelled := false; ; {
		if !cancelled && taken == count && b.keep != nil {
			b.keep(name, count)
			return taken, nil
		}
		if !cancelled && (taken == count || shed != nil) {
			timeout.Reset(0)
		}
		select {
		case <-timeout.C:
			if err := b.inlet.cancel(name); err != nil {
				return 0, err
			}
			cancelled = true
		case d, ok := <-deliveries:
			switch {
			case !ok && !cancelled:
				return 0, errCancelled
			case !ok:
				return taken, b.inlet.shed(b.queue, shed)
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
