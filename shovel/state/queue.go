package state

import (
	"cmp"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// A batch has few records, since small ones may be followed by those of a snapshot.
const batchRecords, batchBytes = 50, 4 << 20

// Publishing is the message that stores a record.
func Publishing(body []byte) amqp.Publishing {
	return amqp.Publishing{Type: Type, DeliveryMode: amqp.Persistent, Body: body}
}

// ReadAll gives the bodies in the queue. It closes the channel, which puts them back.
func ReadAll(ch *amqp.Channel, queue string) (bodies [][]byte, err error) {
	for c := consume.New(ch, nil); ; {
		batch, err := c.Read(queue, math.MaxUint16, math.MaxInt)
		if err != nil {
			return nil, err
		} else if len(batch.Deliveries) == 0 {
			return bodies, ch.Close()
		}
		for _, d := range batch.Deliveries {
			if d.Type != Type {
				d.Body = []byte{}
			}
			bodies = append(bodies, d.Body)
		}
	}
}

// Remove takes records off the front of the queue. It leaves any from the number
// firstKept on, which it meets only if someone has purged the older ones.
func Remove(conn *wire.Conn, queue string, records int, firstKept uint64) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	for c := consume.New(ch, nil); records > 0; {
		batch, err := c.Read(queue, min(records, batchRecords), batchBytes)
		if err != nil {
			return err
		}
		records -= len(batch.Deliveries)
		read := len(batch.Deliveries)
		batch.Deliveries = slices.DeleteFunc(batch.Deliveries, func(d amqp.Delivery) bool { return numberOf(d.Body) >= firstKept })
		if len(batch.Deliveries) < read || read == 0 {
			records = 0
		}
		if err := c.Ack(batch); err != nil {
			return err
		}
	}
	// The answer comes after the queue has had the acknowledgements.
	_, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return cmp.Or(err, ch.Close())
}
