package admin

import (
	"context"
	"errors"
	"slices"
)

// A batch is the letters that are unacknowledged at once, which bounds the memory of
// the broker and of the command. Some hosted brokers allow no more than 1,000.
const (
	maxBatch      = 1000
	maxBatchBytes = 32 << 20
	// smallRead is the prefetch at first, and when only looking for the end of the requeued letters.
	smallRead = 32
)

// action is what a pass does to the letters that match.
type action struct {
	apply func(letter) error
	// commit makes it safe to remove the letters given to apply. If nil, they stay.
	commit func() error
}

// walk is one pass over the dead queue.
//
// AMQP cannot browse. A walk that ends within one batch requeues the letters that
// stay, if that is safe. Any other rotates the queue: it publishes them to its back
// and removes the originals, and goes on to the last letter, which restores the order.
type walk struct {
	reader      *deadReader
	pass        DeadPass
	act         action
	requeueSafe bool
	// back opens the way to the back of the queue, once.
	back func() (*Sender, error)
	// stop ends the acting, but not the walk.
	stop context.CancelCauseFunc

	progress Progress
	rotating bool
	batch    []heldLetter
	bytes    int
	// applied counts the letters of the batch that were given to act.apply.
	applied int
	// largest is the size of the largest body in the last read.
	largest int
}

type heldLetter struct {
	letter
	applied bool
}

// run meets no more letters than there are at its start, so one that is rotated, or
// replayed and dead again, is not met twice.
func (w *walk) run(ctx context.Context) error {
	ctx, w.stop = context.WithCancelCause(ctx)
	defer w.stop(nil)
	if !w.requeueSafe {
		// A failure after the first read would count against that letter's delivery limit.
		if _, err := w.back(); err != nil {
			return err
		}
	}
	first, total, err := w.reader.first()
	if total == 0 {
		return err
	}
	w.progress.Total = total
	w.take(ctx, first)
	w.commit()

	for count := smallRead / 4; !w.over(ctx); {
		if len(w.batch) == maxBatch || w.bytes >= maxBatchBytes {
			if err := w.settle(true, total-w.progress.Read); err != nil {
				return err
			}
			continue
		}
		before := w.progress.Read
		count, w.largest = w.nextRead(ctx, count), 0
		if err := w.reader.next(min(count, maxBatch-len(w.batch)), func(l letter) { w.take(ctx, l) }); err != nil {
			return err
		}
		w.commit()
		if w.progress.Read == before {
			total = before // Someone else has taken the rest.
			break
		}
	}
	if err := w.settle(w.rotating || !w.requeueSafe, total-w.progress.Read); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (w *walk) acting(ctx context.Context) bool {
	return ctx.Err() == nil && (w.pass.Limit == 0 || w.progress.Done+w.applied < w.pass.Limit)
}

func (w *walk) take(ctx context.Context, l letter) {
	applied := w.acting(ctx) && w.pass.matches(l)
	if applied {
		if err := w.act.apply(l); err != nil {
			w.stop(err)
			applied = false
		} else {
			w.applied++
		}
	}
	w.progress.Read++
	w.largest = max(w.largest, len(l.Body))
	w.batch, w.bytes = append(w.batch, heldLetter{l, applied}), w.bytes+len(l.Body)
}

func (w *walk) stays(l heldLetter) bool { return !l.applied || w.act.commit == nil }

// over reports whether the walk can end here and leave the queue in order.
func (w *walk) over(ctx context.Context) bool {
	switch {
	case w.progress.Read >= w.progress.Total:
		return true
	case w.acting(ctx) || w.rotating:
		return false
	case !slices.ContainsFunc(w.batch, w.stays):
		return true
	default:
		// A quorum queue puts a requeued letter behind those requeued before, so
		// all of those must be taken out if any is.
		return w.requeueSafe && !w.batch[len(w.batch)-1].wasReturnedToQuorumQueue()
	}
}

// nextRead is how many letters to ask for, after asking for last.
func (w *walk) nextRead(ctx context.Context, last int) int {
	count := min(4*last, maxBatch, max(1, maxBatchBytes/(w.largest+1)), w.progress.Total-w.progress.Read)
	switch {
	case w.rotating:
	case w.acting(ctx) && w.pass.Limit > 0 && w.applied == len(w.batch):
		// While every letter matches, read none that would have to go back.
		count = min(count, w.pass.Limit-w.progress.Done-w.applied)
	case !w.acting(ctx) && w.requeueSafe:
		count = min(count, smallRead)
	}
	return count
}

// commit makes the letters that were acted on safe to remove, or else lets them stay.
func (w *walk) commit() {
	if w.act.commit == nil || w.applied == 0 {
		return
	}
	if err := w.act.commit(); err != nil {
		w.stop(err)
		for i := range w.batch {
			w.batch[i].applied = false
		}
		w.applied = 0
	}
}

// settle removes the letters of the batch that were acted on, and requeues the
// others, or with rotate moves them to the back.
func (w *walk) settle(rotate bool, unread int) error {
	var leaving, staying []letter
	for _, l := range w.batch {
		if w.stays(l) {
			staying = append(staying, l.letter)
		} else {
			leaving = append(leaving, l.letter)
		}
	}
	var notRotated error
	if rotate && len(staying) > 0 {
		if notRotated = w.sendToBack(staying); notRotated == nil {
			staying, w.rotating = nil, true
		}
	}
	if len(staying) == 0 && len(w.batch) > 0 {
		leaving = []letter{w.batch[len(w.batch)-1].letter}
	}
	if err := w.reader.remove(leaving, len(staying) == 0); err != nil {
		return errors.Join(notRotated, err)
	}
	w.progress.Done += w.applied
	w.batch, w.bytes, w.applied = nil, 0, 0
	if w.pass.Report != nil {
		w.pass.Report(w.progress)
	}
	return errors.Join(notRotated, w.reader.requeue(staying, unread))
}

func (w *walk) sendToBack(letters []letter) error {
	back, err := w.back()
	if err != nil {
		return err
	}
	ctx, cancel := settling()
	defer cancel()
	for _, l := range letters {
		if err := back.Send(ctx, "", l.copy()); err != nil {
			return err
		}
	}
	return back.Flush(ctx)
}
