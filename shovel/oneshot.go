package shovel

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	// patience is how long init and clean wait for a broker, as the original did.
	patience = 30 * time.Second
	// cleanWait is how long clean waits to be the owner.
	cleanWait = 5 * time.Second
)

// Init declares the exchanges and queues.
func Init(ctx context.Context, cfg config.Config, log *slog.Logger) error {
	c, err := New(cfg, log).connectSoon(ctx)
	if err == nil {
		c.close()
	}
	return err
}

func (s *Service) connectSoon(ctx context.Context) (*session, error) {
	retry, deadline := newRetry(s.log), time.Now().Add(patience)
	for {
		c, err := s.connect(ctx)
		if err == nil || wire.Permanent(err) || time.Now().After(deadline) || !retry.after(ctx, "waiting for the broker", err) {
			return c, err
		}
	}
}

// Clean deletes empty backlog queues. Only the owner can know that nothing is in
// flight to or from a queue, so it becomes the owner, or leaves the work to a
// running one.
func Clean(ctx context.Context, cfg config.Config, log *slog.Logger) (int, error) {
	c, err := New(cfg, log).connectSoon(ctx)
	if err != nil {
		return 0, err
	}
	defer c.close()
	probe := newProber(c)
	l, err := c.ownAlone(ctx, probe)
	if l == nil {
		if err == nil {
			log.Info("an instance is running, and deletes its queues as they drain")
		}
		return 0, err
	}
	// Nothing else would end a wait for the lease.
	defer context.AfterFunc(ctx, c.cancel)()
	keep := keeper{l, probe}
	listing, err := c.api.List(ctx)
	if err != nil {
		return 0, err
	}
	var deleted atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(probeChannels / 2)
	remove := func(name string, how func(name string) error) {
		group.Go(func() error {
			switch err := how(name); {
			case err == nil:
				deleted.Add(1)
			case !errors.Is(err, errNotEmpty) && !errors.Is(err, errMayHold):
				return err
			}
			return ctx.Err()
		})
	}
	for _, b := range listing.Backlogs {
		remove(c.names.Backlog(b), keep.deleteBacklog)
	}
	for _, name := range listing.Legacy {
		remove(name, func(name string) error {
			// Publishers reach the original's queues directly, and it may be running.
			if err := keep.requireEmpty(name); err != nil {
				return err
			}
			if err := c.api.UnbindLegacy(ctx, name); err != nil {
				return err
			}
			return keep.deleteLegacy(name)
		})
	}
	err = group.Wait()
	return int(deleted.Load()), err
}

// ownAlone takes the lease. It gives none if an instance is running.
func (c *session) ownAlone(ctx context.Context, probe *prober) (*lease, error) {
	if q, err := probe.inspect(c.names.Owner); err != nil || q.Consumers > 0 {
		return nil, err
	}
	l, err := c.seekLease()
	if err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, cleanWait)
	defer cancel()
	switch err = l.await(waiting); {
	case err == nil:
		return l, nil
	case ctx.Err() != nil || c.broken.Err() != nil:
		return nil, err
	case c.blocked.Load():
		return nil, errors.New("the broker has a memory or disk alarm: try again when it has cleared")
	}
	return nil, nil
}
