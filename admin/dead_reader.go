package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	lockWait    = 5 * time.Second
	requeueWait = 5 * time.Second
	idleCheck   = 500 * time.Millisecond
	// requeueAtOnce is as many as RabbitMQ 3 requeues in order.
	requeueAtOnce = 32
)

// deadReader takes letters from the head of the dead queue. They stay the broker's
// until they are removed.
type deadReader struct {
	conn      *wire.Conn
	ch        *amqp.Channel
	whyClosed func() error
	queue     string
}

func openDeadReader(ctx context.Context, conn *wire.Conn, queue string) (*deadReader, error) {
	if err := lock(ctx, conn, queue+"_lock"); err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	return &deadReader{conn: conn, ch: ch, whyClosed: watchClose(ch), queue: queue}, ch.Tx()
}

// lock declares an exclusive queue, because two readers would each see only part
// of the letters. If the account or the vhost's queue limit forbids it, they go without.
func lock(ctx context.Context, conn *wire.Conn, name string) error {
	for deadline := time.Now().Add(lockWait); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		_, err = ch.QueueDeclare(name, false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		if wire.RefusedWith(err, amqp.AccessRefused) || wire.RefusedWith(err, amqp.PreconditionFailed) {
			return nil
		}
		if !wire.RefusedWith(err, amqp.ResourceLocked) {
			return err
		}
	}
	return ErrBusy
}

// inspect gives no messages, no consumers and no error for a quorum queue that
// is slow or has no leader.
func (r *deadReader) inspect(ch *amqp.Channel) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)
}

// first takes the oldest letter, and gives the length of the queue with it, which is 0
// if there is no letter. Unlike a count, a get can be answered only by a queue that works.
func (r *deadReader) first() (_ letter, total int, _ error) {
	giveUp := time.AfterFunc(answerTimeout, r.conn.Abort)
	d, found, err := r.ch.Get(r.queue, false)
	if !giveUp.Stop() {
		return letter{}, 0, errDeadSilent
	}
	if !found {
		return letter{}, 0, err
	}
	return letter(d), int(d.MessageCount) + 1, nil
}

// next hands over count letters, or fewer if the queue runs out. Each call has a
// consumer of its own, which acknowledges nothing, so that it gets not one more.
func (r *deadReader) next(count int, handle func(letter)) error {
	if err := r.ch.Qos(count, 0, false); err != nil {
		return err
	}
	tag := fmt.Sprint("rabbit-qps-dead-", time.Now().UnixNano())
	deliveries, err := r.ch.Consume(r.queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	idle := time.NewTimer(idleCheck)
	defer idle.Stop()
	for heard := time.Now(); err == nil; idle.Reset(idleCheck) {
		select {
		case d, open := <-deliveries:
			if !open && r.ch.IsClosed() {
				return r.whyClosed()
			} else if !open {
				return nil
			}
			handle(letter(d))
			heard = time.Now()
			if count--; count == 0 {
				err = r.ch.Cancel(tag, false)
			}
		case <-idle.C:
			// A true count includes this consumer.
			var queue amqp.Queue
			switch queue, err = r.inspect(r.ch); {
			case err != nil, queue.Messages > 0:
			case queue.Consumers > 0:
				err = r.ch.Cancel(tag, false)
			case time.Since(heard) > answerTimeout:
				r.conn.Abort()
				err = errDeadSilent
			}
		}
	}
	return err
}

// remove acknowledges letters, or with upTo every letter as far as each. A transaction
// hands them to a quorum queue as one command: past 32 commands in flight a channel
// holds acknowledgements back, and drops them if it is closed.
func (r *deadReader) remove(letters []letter, upTo bool) error {
	for _, l := range letters {
		if err := r.ch.Ack(l.DeliveryTag, upTo); err != nil {
			return err
		}
	}
	return r.ch.TxCommit()
}

// requeue puts letters back in order, in a queue that holds length others. A quorum
// queue keeps the order only of a few letters of one consumer at a time.
func (r *deadReader) requeue(letters []letter, length int) error {
	deadline := time.Now().Add(requeueWait)
	for i, l := range letters {
		done := i + 1
		if done < len(letters) && done%requeueAtOnce != 0 && letters[done].ConsumerTag == l.ConsumerTag {
			continue
		}
		if err := errors.Join(r.ch.Nack(l.DeliveryTag, true, true), r.ch.TxCommit()); err != nil {
			return err
		}
		for ; time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if queue, err := r.inspect(r.ch); err != nil || queue.Messages >= length+done {
				break
			}
		}
	}
	return nil
}
