package shovel

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// adoptBacklogs gives the scheduler the queues that earlier owners left.
func (o *owner) adoptBacklogs(ctx context.Context) error {
	type left struct {
		*backlog
		messages int
	}
	found := make([]left, len(o.listing.Backlogs))
	var counting errgroup.Group
	counting.SetLimit(probeChannels)
	for i, b := range o.listing.Backlogs {
		counting.Go(func() error {
			name := o.names.Backlog(b)
			// One that cannot be counted is declared, which finds out why.
			q, _ := o.prober.inspect(name)
			found[i] = left{&backlog{Backlog: b, name: name, adopted: true}, q.Messages}
			return ctx.Err()
		})
	}
	if err := counting.Wait(); err != nil {
		return err
	}

	// A replaced owner's last declaration can leave an empty twin, of an older generation.
	slices.SortStableFunc(found, func(a, b left) int {
		return cmp.Or(min(b.messages, 1)-min(a.messages, 1), cmp.Compare(b.Generation, a.Generation))
	})
	taken, doubtful := map[qps.QueueID]bool{}, map[string]bool{}
	for _, b := range found {
		if doubtful[b.name] = b.messages == 0; taken[b.QueueID] {
			o.deleteTwin(b.name)
			continue
		}
		taken[b.QueueID] = true
		o.backlogs.known[o.scheduler.Adopt(b.QueueID, b.messages)] = b.backlog
	}
	return o.backlogs.keeper.clearMarks(ctx, doubtful)
}

func (o *owner) deleteTwin(name string) {
	o.hire(&o.backlogs.deleting, "deleting "+name, func() error {
		err := o.backlogs.keeper.deleteTwin(name)
		if errors.Is(err, errNotEmpty) || errors.Is(err, errMayHold) {
			o.log.Warn("a second queue for the same messages is left to a later owner", "queue", name, "cause", err)
			return nil
		}
		return err
	}, func() {})
}
