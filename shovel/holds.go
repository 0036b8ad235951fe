package shovel

import (
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const holdPrefetch = 256

// startHolds obeys workers who have met a 429. Those that waited for an owner
// are read before its first release.
func (o *owner) startHolds() error {
	ch, err := o.channel(o.consume)
	if err != nil {
		return err
	}
	waiting, err := o.prober.inspect(o.names.Holds)
	if err != nil && !errors.Is(err, errUncounted) {
		return err
	}
	// None is acknowledged before the first turn.
	owed, opens := min(waiting.Messages, math.MaxUint16-holdPrefetch), o.opens
	if owed > 0 {
		o.opens = max(opens, o.clock.now().Add(biteTimeout))
	}
	if err := ch.Qos(owed+holdPrefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(o.names.Holds, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	r := &receipts{ch: ch}
	o.start("reading "+o.names.Holds, func() error {
		for d := range deliveries {
			name, length, err := readHold(d.Headers)
			p, _ := o.reader.wrap(&d)
			p.receipts, p.Key, p.Route = r, name, header.Route{Exchange: d.Exchange, RoutingKey: d.RoutingKey}
			o.post(func() {
				if owed--; owed == 0 {
					o.opens = opens
				}
				p.open()
				if err != nil {
					o.deadLetter(p, "the hold is not valid: "+err.Error(), nil)
				} else {
					o.scheduler.Hold(name, o.now.Add(length))
				}
				o.afterState(func() { o.letGo(p) })
			})
		}
		return errCancelled
	})
	return nil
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
