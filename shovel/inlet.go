package shovel

import (
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// inlet is a channel that messages are read on.
type inlet struct {
	receipts
	lastTag uint64
	// asking keeps requests apart: the library would mix up their answers.
	asking sync.Mutex
}

var errSkipped = errors.New("a delivery went missing")

// admit checks that no delivery was skipped, as acknowledging past it would lose it.
func (in *inlet) admit(d *amqp.Delivery) error {
	if in.lastTag++; d.DeliveryTag != in.lastTag {
		return errSkipped
	}
	return nil
}

func (in *inlet) get(queue string) (amqp.Delivery, bool, error) {
	in.asking.Lock()
	defer in.asking.Unlock()
	return in.ch.Get(queue, false)
}

func (in *inlet) consume(queue, name string, prefetch int) (<-chan amqp.Delivery, error) {
	in.asking.Lock()
	defer in.asking.Unlock()
	if err := in.ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	// A refusal closes the channel, and with it the deliveries.
	return in.ch.Consume(queue, name, false, false, false, true, nil)
}

func (in *inlet) cancel(name string) error {
	in.asking.Lock()
	defer in.asking.Unlock()
	return in.ch.Cancel(name, false)
}

func (in *inlet) purge(queue string) error {
	in.asking.Lock()
	defer in.asking.Unlock()
	_, err := in.ch.QueuePurge(queue, false)
	return err
}

func (in *inlet) length(queue string) (int, error) {
	in.asking.Lock()
	defer in.asking.Unlock()
	q, err := in.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return q.Messages, err
}

// shed returns once a classic queue has the deliveries back.
func (in *inlet) shed(queue string, tags []uint64) error {
	if len(tags) == 0 {
		return nil
	}
	for _, tag := range tags {
		if err := in.ch.Nack(tag, false, true); err != nil {
			return err
		}
	}
	_, err := in.length(queue)
	return err
}

// awaitLength gives a quorum queue a moment to take in requeued messages.
func (in *inlet) awaitLength(queue string, length int) error {
	for pause := time.Millisecond; length > 0 && pause < time.Second; pause *= 2 {
		if found, err := in.length(queue); err != nil || found >= length {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}
