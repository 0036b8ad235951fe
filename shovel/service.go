package shovel

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/rules"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// Service is one instance of rabbit-qps: the owner, or a standby.
type Service struct {
	cfg      config.Config
	log      *slog.Logger
	names    mgmt.Names
	api      *mgmt.Client
	clock    clock
	problems *problem.Board
	unknown  unknownHeaders
	rules    atomic.Pointer[rules.Live]

	connected, blocked atomic.Bool
	// gauges is nil unless it is the owner.
	gauges atomic.Pointer[admin.Totals]

	received, released, parked, deadLettered, expired, refused, purged, takeovers atomic.Uint64
}

// New does not connect.
func New(cfg config.Config, log *slog.Logger) *Service {
	return &Service{cfg: cfg, log: log, names: mgmt.NewNames(cfg.Namespace), api: mgmt.NewClient(cfg), clock: newClock(time.Now), problems: problem.NewBoard(log)}
}

// Run serves until ctx ends, and then stops cleanly. It returns an error only
// if trying again could not mend it.
func (s *Service) Run(ctx context.Context) error {
	if s.cfg.Rules != "" {
		live, err := rules.Watch(ctx, s.cfg.Rules, s.log, s.problems)
		if err != nil {
			return err
		}
		s.rules.Store(live)
	}
	retry := newRetry(s.log)
	for ctx.Err() == nil {
		began := time.Now()
		err := s.serve(ctx)
		switch {
		case ctx.Err() != nil:
		case wire.Permanent(err):
			return err
		case s.connected.Swap(false):
			s.log.Warn("connection lost", "cause", err)
			if time.Since(began) > 10*time.Second {
				retry = newRetry(s.log)
			}
			retry.pause(ctx)
		default:
			retry.after(ctx, "waiting for the broker", err)
		}
	}
	s.connected.Store(false)
	s.log.Info("stopped")
	return nil
}

// serve is one session: a standby until it has the lease, and then the owner.
func (s *Service) serve(stop context.Context) error {
	session, err := s.connect(stop)
	if err != nil {
		return err
	}
	defer session.close()
	lease, err := session.seekLease()
	if err != nil {
		return err
	}
	s.connected.Store(true)
	s.log.Info("standing by", "broker", s.cfg.Nodes[session.consume.Node].String(), "queue_type", session.queueType)
	if err := lease.await(stop); err != nil {
		return err
	}
	defer s.gauges.Store(nil)
	owner, err := takeOwnership(stop, session, lease)
	if err != nil {
		return session.cause(err)
	}
	return owner.run(stop)
}

// Problems is safe from any goroutine.
func (s *Service) Problems() []problem.Problem { return s.problems.List() }

// Totals is safe from any goroutine. Its gauges are up to a second old.
func (s *Service) Totals() admin.Totals {
	var t admin.Totals
	if gauges := s.gauges.Load(); gauges != nil {
		t, t.Owner = *gauges, true
	}
	t.Connected, t.Blocked = s.connected.Load(), s.blocked.Load()
	t.Received, t.Released, t.Parked = s.received.Load(), s.released.Load(), s.parked.Load()
	t.DeadLettered, t.Expired, t.Refused = s.deadLettered.Load(), s.expired.Load(), s.refused.Load()
	t.Purged, t.Takeovers = s.purged.Load(), s.takeovers.Load()
	if live := s.rules.Load(); live != nil {
		t.RuleMatches = live.Matches()
	}
	return t
}

// retry paces attempts, and logs a failure once for as long as it stays the same.
type retry struct {
	log     *slog.Logger
	backoff *backoff.ExponentialBackOff
	said    string
}

func newRetry(log *slog.Logger) *retry {
	b := backoff.NewExponentialBackOff()
	b.InitialInterval, b.MaxInterval = 100*time.Millisecond, 2*time.Second
	return &retry{log: log, backoff: b}
}

// after reports whether to go on.
func (r *retry) after(ctx context.Context, doing string, err error) bool {
	if ctx.Err() == nil && err.Error() != r.said {
		r.said = err.Error()
		r.log.Warn(doing, "cause", err)
	}
	return r.pause(ctx)
}

func (r *retry) pause(ctx context.Context) bool { return sleep(ctx, r.backoff.NextBackOff()) }

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
