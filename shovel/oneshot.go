package shovel

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/shovel/store"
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
	s, err := connectSoon(ctx, cfg, log)
	if err == nil {
		s.Close()
	}
	return err
}

func connectSoon(ctx context.Context, cfg config.Config, log *slog.Logger) (*session.Session, error) {
	instance, retry, deadline := &New(cfg, log).instance, session.NewRetry(log), time.Now().Add(patience)
	for {
		s, err := session.Connect(ctx, instance)
		if err == nil || wire.Permanent(err) || time.Now().After(deadline) || !retry.After(ctx, "waiting for the broker", err) {
			return s, err
		}
	}
}

// Clean deletes empty key queues. Only the owner can know that nothing is in
// flight to or from a queue, so it becomes the owner, or leaves the work to a
// running one.
func Clean(ctx context.Context, cfg config.Config, log *slog.Logger) (deleted int, err error) {
	s, err := connectSoon(ctx, cfg, log)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	lease, err := ownAlone(ctx, s)
	if lease == nil {
		if err == nil {
			log.Info("an instance is running, and deletes its queues as they drain")
		}
		return 0, err
	}
	// A request has no other way to be cut short.
	defer context.AfterFunc(ctx, s.Control.Abort)()
	listing, err := s.API.List(ctx)
	names := slices.Clone(listing.Legacy)
	for _, q := range listing.KeyQueues {
		names = append(names, s.Names.Queue(q))
	}
	for _, q := range listing.FormatOne {
		names = append(names, q.Name)
	}
	for i, name := range names {
		// Publishers reach the original's queues directly, and it may be running.
		if i < len(listing.Legacy) && seemsIdle(s, name) {
			err = s.API.UnbindLegacy(ctx, name)
		}
		if err != nil || ctx.Err() != nil {
			return deleted, errors.Join(err, ctx.Err())
		}
		if seemsIdle(s, name) && store.AnswersEmpty(s, name) && lease.Held() {
			if err = s.Prober.Delete(name); err == nil {
				deleted++
			}
		}
	}
	return deleted, err
}

func seemsIdle(s *session.Session, queue string) bool {
	q, err := s.Prober.Inspect(queue)
	return err == nil && q.Messages+q.Consumers == 0
}

// ownAlone takes the lease. It gives none if an instance is running.
func ownAlone(ctx context.Context, s *session.Session) (*session.Lease, error) {
	if q, err := s.Prober.Inspect(s.Names.Owner); err != nil || q.Consumers > 0 {
		return nil, err
	}
	l, err := s.SeekLease()
	if err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, cleanWait)
	defer cancel()
	switch err = l.Await(waiting); {
	case err == nil:
		return l, nil
	case ctx.Err() != nil || s.Sound.Err() != nil:
		return nil, err
	case s.Blocked.Load():
		return nil, errors.New("the broker has a memory or disk alarm: try again when it has cleared")
	}
	return nil, nil
}
