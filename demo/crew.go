package demo

import (
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

const consumerTag = "demo worker"

// crew is a worker for each of an act's branches.
type crew struct {
	r        *run
	act      act
	handle   func(queue string, d amqp.Delivery)
	channels []*amqp.Channel
	working  sync.WaitGroup
}

func (r *run) newCrew(a act, handle func(queue string, d amqp.Delivery)) *crew {
	return &crew{r: r, act: a, handle: handle}
}

func (c *crew) start() error {
	for _, b := range c.act.branches {
		deliveries, err := c.consume(b.queue)
		if err != nil {
			return fmt.Errorf("cannot consume %s: %w", c.r.name(b.queue), err)
		}
		c.working.Go(func() {
			for d := range deliveries {
				c.handle(b.queue, d)
				if c.act.work > 0 {
					sleep(c.r.ctx, c.act.work)
				}
				_ = d.Ack(false) // fails only once the crew is dismissed
			}
		})
	}
	return nil
}

func (c *crew) consume(queue string) (<-chan amqp.Delivery, error) {
	ch, err := c.r.conn.Channel()
	if err != nil {
		return nil, err
	}
	c.channels = append(c.channels, ch)
	prefetch := 200
	if c.act.work > 0 {
		prefetch = 1
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(c.r.name(queue), consumerTag, false, false, false, false, nil)
}

// dismiss lets the workers finish, or their messages would come again in the next act.
func (c *crew) dismiss() {
	for _, ch := range c.channels {
		_ = ch.Cancel(consumerTag, false)
	}
	c.working.Wait()
	for _, ch := range c.channels {
		_ = ch.Close()
	}
}
