package shovel

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
)

const holdBatch, holdBatchBytes = 10_000, 4 << 20

// hold is a worker's request, after a 429, that a name release nothing for a time.
type hold struct {
	name   string
	length time.Duration
	tag    uint64
}

// startHolds reads them. Those that waited for an owner are posted before its first turn.
func (o *owner) startHolds(reader *message.Reader) error {
	l := o.lease
	holds, err := o.openSource(fromHolds, l.Control, nil)
	take := func(d *amqp.Delivery) {
		if name, length, err := readHold(d.Headers); err != nil {
			m := reader.Faulty(d, name, "the hold is not valid: "+err.Error())
			o.arrivals.Put(arrival{m, backlog.Receipt{Source: int(fromHolds), Tag: d.DeliveryTag}})
		} else {
			o.events.Put(hold{name, length, d.DeliveryTag})
		}
	}
	// A few more may always be coming.
	for more := true; more && err == nil; {
		var batch consume.Batch
		if batch, err = holds.Read(l.Names.Holds, holdBatch, holdBatchBytes); err == nil {
			err = holds.Cancel(batch)
		}
		for i := range batch.Deliveries {
			take(&batch.Deliveries[i])
		}
		more = len(batch.Deliveries) > holdBatch/100
	}
	if err == nil {
		l.Start("reading "+l.Names.Holds, func() error { return holds.Stream(l.Names.Holds, take) })
	}
	return err
}

func readHold(headers amqp.Table) (name string, length time.Duration, err error) {
	key, hasKey := header.Find(headers, "qps-key")
	hold, hasHold := header.Find(headers, "qps-hold")
	if !hasKey || !hasHold {
		return "", 0, errors.New("it needs the headers qps-key and qps-hold")
	}
	if name, err = header.ReadKey(key); err != nil {
		return "", 0, fmt.Errorf("qps-key: %w; accepted: 1 to %d bytes", err, header.MaxKeyBytes)
	}
	if length, err = header.Duration(hold); err != nil {
		text, _ := header.Text(hold)
		return name, 0, fmt.Errorf("qps-hold is %.64q: %w; accepted: milliseconds up to a year, or a duration such as 30s", text, err)
	}
	return name, length, nil
}
