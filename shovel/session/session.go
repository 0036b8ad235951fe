package shovel

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// session is one set of connections. Losing any of them ends it.
type session struct {
	*Service
	// consume carries every delivery, acknowledgement and deletion. It also
	// holds the claim to ownership, so the broker ends them all together. It
	// never publishes, so an alarm never blocks it.
	consume *wire.Conn
	// release carries pings and state with the releases that they vouch for.
	// park is apart, so that a flood on its way to a queue delays no release.
	release, park *wire.Conn

	queueType string
	listing   mgmt.Listing
	survey    mgmt.Survey

	// ctx ends when the session is closed; its goroutines stop then.
	ctx    context.Context
	cancel context.CancelFunc
	// broken ends at the first fault, which is its cause.
	broken context.Context
	fail   context.CancelCauseFunc
	tasks  sync.WaitGroup
	// hangUps each get the reason for a connection's end, before any of its users notices.
	hangUps []chan *amqp.Error
	failing sync.Once
}

// connect dials, and declares the topology.
func (s *Service) connect(stop context.Context) (_ *session, err error) {
	c := &session{Service: s}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.broken, c.fail = context.WithCancelCause(c.ctx)
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if c.consume, err = wire.Dial(stop, s.cfg, "consume"); err != nil {
		return nil, err
	}
	c.consume.NeverPublish()
	if c.release, err = wire.DialNode(stop, s.cfg, c.consume.Node, "release"); err != nil {
		return nil, err
	}
	if c.park, err = wire.DialNode(stop, s.cfg, c.consume.Node, "park"); err != nil {
		return nil, err
	}
	c.watch()
	// A declaration has no other way to be cut short.
	defer context.AfterFunc(stop, c.consume.Abort)()

	if err = s.api.Check(stop); err != nil {
		return nil, err
	}
	if c.listing, err = s.api.List(stop); err != nil {
		return nil, err
	}
	if c.queueType, err = s.api.ResolveQueueType(stop, c.listing); err != nil {
		return nil, err
	}
	if c.survey, err = s.api.Survey(stop, c.listing, c.queueType); err != nil {
		return nil, err
	}
	if err = mgmt.Declare(c.consume.Connection, s.names, c.queueType, c.survey); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *session) watch() {
	for _, conn := range []*wire.Conn{c.consume, c.release, c.park} {
		c.failOnClose(conn.NotifyClose(make(chan *amqp.Error, 1)))
		c.hangUps = append(c.hangUps, conn.NotifyClose(make(chan *amqp.Error, 1)))
	}
	blockings := c.release.NotifyBlocked(make(chan amqp.Blocking, 4))
	c.tasks.Go(func() {
		defer c.blocked.Store(false)
		for b := range blockings {
			if c.blocked.Store(b.Active); b.Active {
				c.log.Warn("the broker has an alarm, and releases wait for it to clear", "reason", b.Reason)
			} else {
				c.log.Info("the broker's alarm has cleared")
			}
		}
	})
}

func (c *session) failOnClose(closed <-chan *amqp.Error) {
	c.tasks.Go(func() {
		if err := <-closed; err != nil {
			c.fail(err)
		}
	})
}

// channel opens a channel whose loss ends the session.
func (c *session) channel(conn *wire.Conn) (*amqp.Channel, error) {
	ch, err := conn.Channel()
	if err == nil {
		c.failOnClose(ch.NotifyClose(make(chan *amqp.Error, 1)))
	}
	return ch, err
}

// start runs a task whose failure ends the session.
func (c *session) start(doing string, task func() error) {
	c.tasks.Go(func() {
		if err := task(); err != nil {
			c.failing.Do(func() { c.fail(c.rootOf(fmt.Errorf("%s: %w", doing, err))) })
		}
	})
}

// rootOf prefers the end of a connection to a task's error, which would follow from it.
func (c *session) rootOf(err error) error {
	for _, hangUp := range c.hangUps {
		select {
		case reason := <-hangUp:
			if reason != nil {
				return reason
			}
		default:
		}
	}
	return err
}

// cause prefers the session's first fault to an error that followed from it.
func (c *session) cause(err error) error {
	if first := context.Cause(c.broken); first != nil && !wire.Permanent(err) {
		return first
	}
	return err
}

// until is a context that ends when the session breaks or is told to stop.
func (c *session) until(stop context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(c.broken)
	release := context.AfterFunc(stop, cancel)
	return ctx, func() { release(); cancel() }
}

func (c *session) quorum() bool { return c.queueType == config.Quorum }

// close gives up ownership last, once nothing more can be published.
func (c *session) close() {
	c.cancel()
	var publishers sync.WaitGroup
	for _, conn := range []*wire.Conn{c.release, c.park} {
		if conn != nil {
			publishers.Go(func() { _ = conn.Close() })
		}
	}
	publishers.Wait()
	if c.consume != nil {
		_ = c.consume.Close()
	}
	c.tasks.Wait()
}

var errCancelled = errors.New("the queue was deleted, or its channel closed")
