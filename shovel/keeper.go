package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// keeper makes and deletes queues. It is safe for concurrent use.
//
// The broker makes and deletes a quorum queue in steps, and stops between them
// if the client hangs up or the node dies. What is left is listed as running,
// counts as empty, and never answers. So does a queue full of messages whose
// nodes are down. To tell them apart, a queue that holds nothing that is not also
// elsewhere has a mark, an exchange, while it is made, is young, or is deleted.
// Only a marked queue is ever deleted for not answering.
type keeper struct {
	*lease
	probe *prober
}

// answerTimeout is how long a quorum queue may take to answer a get.
const answerTimeout = 3 * time.Second

var (
	errNotEmpty = errors.New("it is not empty after all")
	// errMayHold means that no count would show the messages. A quorum queue leaves
	// them with a cancelled consumer even when that consumer's node has died.
	errMayHold = errors.New("it is not known to be empty")
	errSilent  = errors.New("it does not answer")
	errGone    = errors.New("it is gone")
	errNoLease = errors.New("the lease has lapsed")
)

// makeBacklog returns nil once the queue exists and works. An adopted one may hold messages,
// and a new quorum queue is left marked. After errGone, make another of a new generation.
func (k keeper) makeBacklog(b mgmt.Backlog, adopted bool) (err error) {
	if !k.quorum() {
		_, err = k.api.DeclareBacklog(k.ctx, b, k.queueType)
		return err
	}
	name, existed := k.names.Backlog(b), adopted
	if !adopted {
		if err = k.mark(name); err == nil {
			existed, err = k.api.DeclareBacklog(k.ctx, b, k.queueType)
		}
	}
	if existed {
		_, err = k.sound(name)
	}
	switch {
	case err == nil && adopted:
		return k.unmark(name)
	case !errors.Is(err, errSilent):
		return err
	case !k.probe.exists(name):
		return cmp.Or(k.unmark(name), errGone)
	case !k.marked(name):
		return fmt.Errorf("%w: check that most of its nodes are up", err)
	}
	return cmp.Or(k.removeMarked(name), errGone)
}

// deleteBacklog returns nil if the queue is gone. None of its messages may be in flight.
func (k keeper) deleteBacklog(name string) error {
	if !k.quorum() {
		if err := k.requireEmpty(name); err != nil {
			return err
		}
		return k.remove(name, true)
	}
	if err := k.proveEmpty(name); err != nil {
		return err
	}
	if err := k.mark(name); err != nil {
		return err
	}
	return k.removeMarked(name)
}

// deleteTwin is deleteBacklog for a queue that may be half made.
func (k keeper) deleteTwin(name string) error {
	err := k.deleteBacklog(name)
	if errors.Is(err, errSilent) && k.marked(name) {
		return k.removeMarked(name)
	}
	return err
}

func (k keeper) removeMarked(name string) error {
	if err := k.remove(name, false); err != nil {
		return err
	}
	return k.unmark(name)
}

// deleteLegacy is for a queue of the Node original's, whose type is the vhost's default.
func (k keeper) deleteLegacy(name string) error {
	if err := k.proveEmpty(name); err != nil {
		return err
	}
	return k.remove(name, false)
}

// proveEmpty stands in for the conditions that a quorum queue's deletion does
// not take. A count is not enough, since it is 0 while the queue has no leader.
func (k keeper) proveEmpty(name string) error {
	if err := k.requireEmpty(name); err != nil {
		return err
	}
	switch empty, err := k.sound(name); {
	case wire.RefusedWith(err, amqp.NotFound):
		return nil
	case err != nil:
		k.log.Warn("a drained queue is kept for now", "queue", name, "cause", err)
		return fmt.Errorf("%w: %w", errMayHold, err)
	case !empty:
		return errNotEmpty
	}
	// Only now is the count of its consumers known to be real.
	return k.requireEmpty(name)
}

// requireEmpty also passes a queue that is gone.
func (k keeper) requireEmpty(name string) error {
	switch q, err := k.probe.inspect(name); {
	case q.Messages > 0:
		return errNotEmpty
	case q.Consumers > 0 || errors.Is(err, errUncounted):
		return errMayHold
	case wire.RefusedWith(err, amqp.NotFound):
		return nil
	default:
		return err
	}
}

// sound asks a quorum queue for a message, which only a working one can answer.
// The others hang, or close the connection, so it uses one of its own.
func (k keeper) sound(name string) (empty bool, err error) {
	conn, err := wire.DialNode(k.ctx, k.cfg, k.consume.Node, "check")
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(k.ctx, answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, conn.Abort)()
	var in inlet
	if in.ch, err = conn.Channel(); err != nil {
		return false, err
	}
	d, found, err := in.get(name)
	switch {
	case k.ctx.Err() != nil:
		return false, k.ctx.Err()
	case ctx.Err() != nil && !found:
		return false, fmt.Errorf("%w in %v", errSilent, answerTimeout)
	case err != nil:
		return false, fmt.Errorf("%w (%w)", errSilent, err)
	case found && d.Nack(false, true) == nil:
		// Failing this, the close gives it back.
		_ = in.awaitLength(name, int(d.MessageCount)+1)
	}
	return !found, nil
}

// asOwner acts on what was learnt of a queue, unless another owner may have used it since.
// A lapse that is long enough for that ends the session, and the lease never comes back.
func (k keeper) asOwner(act func(*amqp.Channel) error) error {
	for {
		err := k.probe.with(func(ch *amqp.Channel) error {
			if !k.held(k.clock.now()) {
				return errNoLease
			}
			return act(ch)
		})
		if !errors.Is(err, errNoLease) || !sleep(k.broken, busyTick) {
			return err
		}
	}
}

// remove deletes a queue. A quorum queue answers ifIdle by closing the connection.
func (k keeper) remove(name string, ifIdle bool) error {
	err := k.asOwner(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, ifIdle, ifIdle, false)
		return err
	})
	switch {
	case wire.RefusedWith(err, amqp.PreconditionFailed):
		return errNotEmpty
	case wire.RefusedWith(err, amqp.NotFound):
		return nil
	}
	return err
}

func (k keeper) mark(queue string) error {
	return k.asOwner(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(k.names.Mark(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
}

func (k keeper) unmark(queue string) error {
	return k.probe.with(func(ch *amqp.Channel) error { return ch.ExchangeDelete(k.names.Mark(queue), false, false) })
}

func (k keeper) marked(queue string) bool {
	err := k.probe.with(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(k.names.Mark(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
	return err == nil
}

// clearMarks removes those that earlier owners left, but for the queues that makeBacklog has yet to look at.
func (k keeper) clearMarks(ctx context.Context, doubtful map[string]bool) error {
	if !k.quorum() {
		return nil
	}
	queues, err := k.api.Marked(ctx)
	for _, queue := range queues {
		if err == nil && !doubtful[queue] {
			err = k.unmark(queue)
		}
	}
	return err
}
