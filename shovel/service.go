package shovel

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/rules"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// errRestart ends a session that is sound, so that the next one reads everything anew.
var errRestart = errors.New("starting again")

// Service is one instance of rabbit-qps: the owner, or a standby.
type Service struct {
	instance session.Instance
	rules    atomic.Pointer[rules.Live]
	// tuning has smaller pages once the broker has refused one as too large.
	tuning backlog.Tuning

	connected atomic.Bool
	// gauges is nil unless it is the owner.
	gauges   atomic.Pointer[admin.Totals]
	counters counters
}

type counters struct {
	received, released, parked, deadLettered, expired, refused, purged, takeovers atomic.Uint64
}

// New does not connect.
func New(cfg config.Config, log *slog.Logger) *Service {
	s := &Service{tuning: backlog.DefaultTuning(), instance: session.Instance{
		Config: cfg, Log: log, Names: mgmt.NewNames(cfg.Namespace), API: mgmt.NewClient(cfg),
		Clock: session.NewClock(time.Now), Problems: problem.NewBoard(log),
	}}
	s.tuning.MaxKeyQueues = cfg.MaxKeyQueues
	return s
}

// Run serves until ctx ends, and then stops cleanly. It returns an error only
// if trying again could not mend it.
func (s *Service) Run(ctx context.Context) error {
	log := s.instance.Log
	if path := s.instance.Config.Rules; path != "" {
		live, err := rules.Watch(ctx, path, log, s.instance.Problems)
		if err != nil {
			return err
		}
		s.rules.Store(live)
	}
	retry := session.NewRetry(log)
	for ctx.Err() == nil {
		began := time.Now()
		err := s.serve(ctx)
		switch {
		case ctx.Err() != nil:
		case wire.Permanent(err):
			return err
		case errors.Is(err, errRestart):
			log.Info(err.Error())
		case s.connected.Swap(false):
			log.Warn("connection lost", "cause", err)
			if time.Since(began) > 10*time.Second {
				retry = session.NewRetry(log)
			}
			retry.Pause(ctx)
		default:
			retry.After(ctx, "waiting for the broker", err)
		}
	}
	s.connected.Store(false)
	log.Info("stopped")
	return nil
}

// serve is one session: a standby until it has the lease, and then the owner.
func (s *Service) serve(stop context.Context) error {
	c, err := session.Connect(stop, &s.instance)
	if err != nil {
		return err
	}
	defer c.Close()
	lease, err := c.SeekLease()
	if err != nil {
		return err
	}
	s.connected.Store(true)
	c.Log.Info("standing by", "broker", c.Config.Nodes[c.Control.Node].String(), "queue_type", c.QueueType)
	if err := lease.Await(stop); err != nil {
		return err
	}
	defer s.gauges.Store(nil)
	o, err := s.takeOver(stop, lease)
	if err != nil {
		return c.Cause(err)
	}
	return o.run(stop)
}

// Problems is safe from any goroutine.
func (s *Service) Problems() []problem.Problem { return s.instance.Problems.List() }

// Totals is safe from any goroutine. Its gauges are up to a second old.
func (s *Service) Totals() admin.Totals {
	var t admin.Totals
	if gauges := s.gauges.Load(); gauges != nil {
		t, t.Owner = *gauges, true
	}
	c := &s.counters
	t.Connected, t.Blocked = s.connected.Load(), s.instance.Blocked.Load()
	t.Received, t.Released, t.Parked = c.received.Load(), c.released.Load(), c.parked.Load()
	t.DeadLettered, t.Expired, t.Refused = c.deadLettered.Load(), c.expired.Load(), c.refused.Load()
	t.Purged, t.Takeovers = c.purged.Load(), c.takeovers.Load()
	if live := s.rules.Load(); live != nil {
		t.RuleMatches = live.Matches()
	}
	return t
}
