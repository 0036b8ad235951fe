package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	minWindow   = 16
	maxWindow   = 1000
	windowBytes = 64 << 20
	// maxHeldWindows stays under the 2,047 channels of a connection.
	maxHeldWindows = 2000

	lockWait   = 5 * time.Second
	returnWait = 2 * time.Second
	idleCheck  = 500 * time.Millisecond
)

// deadReader reads the dead queue without changing its order.
//
// AMQP cannot browse, so a letter that stays is left unacknowledged to the end
// of the pass. Letters are read in windows, one prefetch each, which bounds
// memory. A window that keeps any letter keeps its channel too: acks are slow
// behind unacknowledged messages, and a quorum queue takes letters back in
// order only from one closed channel at a time.
type deadReader struct {
	conn    *wire.Conn
	control *amqp.Channel
	queue   string

	progress Progress
	windows  []*window
}

type window struct {
	ch        *amqp.Channel
	whyClosed func() error
	kept      int
	// largest is the size of the largest body read.
	largest int
	// endsReturned is whether a quorum queue had delivered its last letter before.
	endsReturned bool
}

// action is what a pass does to the letters that match.
type action struct {
	apply func(letter) error
	// commit makes it safe to remove the letters given to apply. If nil, they stay.
	commit func() error
}

func openDeadReader(ctx context.Context, conn *wire.Conn, queue string) (*deadReader, error) {
	if err := lock(ctx, conn, queue+"_lock"); err != nil {
		return nil, err
	}
	control, err := conn.Channel()
	return &deadReader{conn: conn, control: control, queue: queue}, err
}

// lock declares an exclusive queue, because two readers would each see only
// part of the letters. An account that may not declare it reads without.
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
		if wire.RefusedWith(err, amqp.AccessRefused) {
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
func (r *deadReader) inspect() (amqp.Queue, error) {
	return r.control.QueueDeclarePassive(r.queue, true, false, false, false, nil)
}

// walk acts on no more letters than there are at its start, so one that is
// replayed and dies again is not met twice.
func (r *deadReader) walk(ctx context.Context, pass DeadPass, act action) (_ Progress, err error) {
	defer func() { err = errors.Join(err, r.giveBack()) }()

	// A failed action ends the pass as an interruption does, keeping the order.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	for size := 1; ; {
		before := r.progress.Read
		w, err := r.read(ctx, stop, size, pass, act)
		if err != nil {
			return r.progress, err
		}
		if pass.Report != nil {
			pass.Report(r.progress)
		}
		// A quorum queue puts a returned letter behind those returned before,
		// so all of them must be taken out if any is.
		finished := ctx.Err() != nil || pass.full(r.progress.Done)
		left := r.progress.Total - r.progress.Read
		if left <= 0 || r.progress.Read == before || finished && !w.endsReturned {
			return r.progress, context.Cause(ctx)
		}
		size = min(left, max(minWindow, min(4*size, maxWindow, windowBytes/w.largest)))
	}
}

func (p DeadPass) full(done int) bool { return p.Limit > 0 && done >= p.Limit }

// read takes one window of letters, and acts on them until ctx ends.
func (r *deadReader) read(ctx context.Context, stop context.CancelCauseFunc, size int, pass DeadPass, act action) (*window, error) {
	w, err := r.openWindow()
	if err != nil {
		return nil, err
	}
	var taken []uint64
	handle := func(l letter) {
		r.progress.Read++
		w.kept++
		w.endsReturned, w.largest = l.wasReturnedToQuorumQueue(), max(w.largest, len(l.Body))
		if ctx.Err() != nil || pass.full(r.progress.Done+len(taken)) || !pass.matches(l) {
			return
		}
		if err := act.apply(l); err != nil {
			stop(err)
			return
		}
		taken = append(taken, l.DeliveryTag)
	}
	if r.progress.Read == 0 {
		err = r.first(w, handle)
	} else {
		err = r.consume(w, size, handle)
	}
	if err != nil || len(taken) == 0 {
		return w, err
	}
	if act.commit != nil {
		if err := act.commit(); err != nil {
			stop(err)
			return w, nil
		}
		if err := w.remove(taken); err != nil {
			return w, err
		}
	}
	r.progress.Done += len(taken)
	return w, nil
}

// openWindow reuses the last channel if nothing is kept on it.
func (r *deadReader) openWindow() (*window, error) {
	if n := len(r.windows); n > 0 && r.windows[n-1].kept == 0 {
		r.windows[n-1].largest = 1
		return r.windows[n-1], nil
	}
	if len(r.windows) == maxHeldWindows {
		return nil, fmt.Errorf("stopped after %d letters, the most that one pass can read past", r.progress.Read)
	}
	ch, err := r.conn.Channel()
	if err != nil {
		return nil, err
	}
	w := &window{ch: ch, whyClosed: watchClose(ch), largest: 1}
	r.windows = append(r.windows, w)
	return w, ch.Tx()
}

// first hands over the oldest letter, if there is one, and learns the total.
// Unlike a count, a get can be answered only by a queue that works.
func (r *deadReader) first(w *window, handle func(letter)) error {
	giveUp := time.AfterFunc(answerTimeout, r.conn.Abort)
	d, found, err := w.ch.Get(r.queue, false)
	if !giveUp.Stop() {
		return errDeadSilent
	}
	if found {
		r.progress.Total = int(d.MessageCount) + 1
		handle(letter(d))
	}
	return err
}

// consume hands over size letters, or fewer if the queue runs out.
func (r *deadReader) consume(w *window, size int, handle func(letter)) error {
	if err := w.ch.Qos(size, 0, false); err != nil {
		return err
	}
	tag := fmt.Sprint("rabbit-qps-dead-", r.progress.Read)
	deliveries, err := w.ch.Consume(r.queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	idle := time.NewTimer(idleCheck)
	defer idle.Stop()
	for left, heard := size, time.Now(); ; idle.Reset(idleCheck) {
		select {
		case d, open := <-deliveries:
			if !open && w.ch.IsClosed() {
				return w.whyClosed()
			} else if !open {
				return nil
			}
			handle(letter(d))
			heard = time.Now()
			if left--; left == 0 {
				err = w.ch.Cancel(tag, false)
			}
		case <-idle.C:
			// A true count includes this consumer.
			var queue amqp.Queue
			switch queue, err = r.inspect(); {
			case err != nil, queue.Messages > 0:
			case queue.Consumers > 0:
				err = w.ch.Cancel(tag, false)
			case time.Since(heard) > answerTimeout:
				r.conn.Abort()
				err = errDeadSilent
			}
		}
		if err != nil {
			return err
		}
	}
}

// remove acknowledges the given deliveries of this window. A transaction hands
// them to a quorum queue as one command: past 32 commands in flight a channel
// holds acknowledgements back, and drops them if it is closed.
func (w *window) remove(tags []uint64) error {
	w.kept -= len(tags)
	all := w.kept == 0
	if all {
		tags = tags[len(tags)-1:]
	}
	for _, tag := range tags {
		if err := w.ch.Ack(tag, all); err != nil {
			return err
		}
	}
	return w.ch.TxCommit()
}

// giveBack returns the letters that stay, a window at a time.
func (r *deadReader) giveBack() error {
	expected := r.progress.Total - r.progress.Read
	for _, w := range r.windows {
		before, err := r.inspect()
		if err != nil {
			return nil //nolint:nilerr // The connection has gone, and the broker has taken them back.
		}
		// A false zero would let the next window overtake this one.
		expected = cmp.Or(before.Messages, expected) + w.kept
		if err := w.ch.Close(); err != nil {
			return err
		}
		for deadline := time.Now().Add(returnWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if now, err := r.inspect(); err != nil || now.Messages >= expected {
				break
			}
		}
	}
	return nil
}
