package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// The broker makes and deletes a quorum queue in steps, and stops between them
// if the client hangs up or the node dies. What is left is listed as running,
// counts as empty, and never answers. So does a queue full of messages whose
// nodes are down. To tell them apart, a queue that is known to hold nothing has
// a mark, an exchange, for as long as it is being made or deleted. Only a marked
// queue is ever deleted for not answering.
//
// The caller of all that is here must hold the lease. It uses the connection
// that ownership depends on, so an owner that has been replaced cannot delete.

// answerTimeout is how long a quorum queue may take to answer a get.
const answerTimeout = 3 * time.Second

var (
	errNotEmpty = errors.New("it is not empty after all")
	// errMayHold means that no count would show the messages. A quorum queue leaves
	// them with a cancelled consumer even when that consumer's node has died.
	errMayHold  = errors.New("it has a consumer, or does not answer")
	errHalfMade = errors.New("it was left half made or half deleted, and is being made again")
)

// makeBacklog returns nil once the queue exists and works.
func (p *prober) makeBacklog(id qps.QueueID, adopted bool) error {
	c, name := p.c, p.c.names.Backlog(id)
	if c.quorum() && !adopted {
		if err := p.mark(name); err != nil {
			return err
		}
	}
	existed, err := c.api.DeclareBacklog(c.ctx, id, c.queueType)
	if err != nil || !c.quorum() {
		return err
	}
	if existed {
		if _, err := p.sound(name); err != nil {
			if !p.marked(name) {
				return fmt.Errorf("it does not answer (%w): check that most of its nodes are up", err)
			}
			return cmp.Or(p.remove(name, false), errHalfMade)
		}
	}
	return p.unmark(name)
}

// deleteBacklog returns nil if the queue is gone. None of its messages may be in flight.
func (p *prober) deleteBacklog(name string) error {
	if !p.c.quorum() {
		if err := p.requireEmpty(name); err != nil {
			return err
		}
		return p.remove(name, true)
	}
	if err := p.proveEmpty(name); err != nil {
		return err
	}
	if err := p.mark(name); err != nil {
		return err
	}
	if err := p.remove(name, false); err != nil {
		return err
	}
	return p.unmark(name)
}

// deleteOriginal is for a queue of the Node original's, whose type is the vhost's default.
func (p *prober) deleteOriginal(name string) error {
	if err := p.proveEmpty(name); err != nil {
		return err
	}
	return p.remove(name, false)
}

// proveEmpty stands in for the conditions that a quorum queue's deletion does
// not take. A count is not enough, since it is 0 while the queue has no leader.
func (p *prober) proveEmpty(name string) error {
	if err := p.requireEmpty(name); err != nil {
		return err
	}
	switch empty, err := p.sound(name); {
	case refusedWith(err, amqp.NotFound):
		return nil
	case err != nil:
		return errMayHold
	case !empty:
		return errNotEmpty
	}
	// Only now is the count of its consumers known to be real.
	return p.requireEmpty(name)
}

// requireEmpty also passes a queue that is gone.
func (p *prober) requireEmpty(name string) error {
	switch q, err := p.inspect(name); {
	case q.Messages > 0:
		return errNotEmpty
	case q.Consumers > 0 || errors.Is(err, errUncounted):
		return errMayHold
	case refusedWith(err, amqp.NotFound):
		return nil
	default:
		return err
	}
}

// remove deletes a queue. A quorum queue answers ifIdle by closing the connection.
func (p *prober) remove(name string, ifIdle bool) error {
	err := p.with(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, ifIdle, ifIdle, false)
		return err
	})
	switch {
	case refusedWith(err, amqp.PreconditionFailed):
		return errNotEmpty
	case refusedWith(err, amqp.NotFound):
		return nil
	}
	return err
}

// sound asks a quorum queue for a message, which only a working one can answer.
// The others hang, or close the connection, so it uses one of its own.
func (p *prober) sound(name string) (empty bool, err error) {
	ctx, cancel := context.WithTimeout(p.c.ctx, answerTimeout)
	defer cancel()
	conn, err := wire.DialNode(ctx, p.c.cfg, p.c.consume.Node, "check")
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, conn.Abort)()
	var in inlet
	if in.ch, err = conn.Channel(); err != nil {
		return false, err
	}
	d, ok, err := in.get(name)
	if ok {
		if err = d.Nack(false, true); err == nil {
			err = in.awaitLength(name, int(d.MessageCount)+1)
		}
	}
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return !ok, err
}

func (p *prober) mark(queue string) error {
	return p.with(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(p.c.names.Mark(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
}

func (p *prober) unmark(queue string) error {
	return p.with(func(ch *amqp.Channel) error { return ch.ExchangeDelete(p.c.names.Mark(queue), false, false) })
}

func (p *prober) marked(queue string) bool {
	return nil == p.with(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(p.c.names.Mark(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
}

// clearMarks removes those that earlier owners left, but for the queues that makeBacklog has yet to look at.
func (p *prober) clearMarks(ctx context.Context, doubtful map[string]bool) error {
	if !p.c.quorum() {
		return nil
	}
	queues, err := p.c.api.Marked(ctx)
	for _, queue := range queues {
		if err == nil && !doubtful[queue] {
			err = p.unmark(queue)
		}
	}
	return err
}
