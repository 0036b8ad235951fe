package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/dashboard"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

// sidecar is the rabbit-qps that paces a run: one that was running, or the run's own.
type sidecar struct {
	cfg    config.Config
	names  mgmt.Names
	client *admin.Client

	// The rest is for the run's own.
	service   *shovel.Service
	dashboard string
	group     *errgroup.Group
	running   context.Context
	cancel    context.CancelFunc
}

func (s *sidecar) own() bool { return s.service != nil }

func (r *run) findSidecar() error {
	// A live run invites pauses and purges, which would outlast it in a sidecar that stays.
	why := "so that you can steer it freely"
	if !r.Live {
		var err error
		if why, err = r.borrowSidecar(); err != nil || r.sidecar != nil {
			return err
		}
	}
	r.field("Sidecar", "the demo's own, in namespace %s, %s", r.ownConfig.Namespace, why)
	return r.startSidecar()
}

// borrowSidecar uses the running one, or says why not.
func (r *run) borrowSidecar() (whyNot string, err error) {
	client, err := admin.Connect(r.ctx, r.cfg)
	if err != nil {
		return "", err
	}
	status, err := client.Status(r.ctx, admin.Request{Limit: 1})
	switch {
	case errors.Is(err, admin.ErrNoOwner) || errors.Is(err, admin.ErrNotInstalled):
		whyNot, err = "as none is running", nil
	case errors.Is(err, admin.ErrForbidden):
		whyNot, err = "as this account may not steer another", nil
	case err != nil:
	case len(status.Totals.RuleMatches) > 0:
		// They could send the demo's messages to real queues.
		whyNot = "as the running one has rules"
	default:
		r.sidecar = &sidecar{cfg: r.cfg, names: mgmt.NewNames(r.cfg.Namespace), client: client}
		r.field("Sidecar", "the one that is running on %s, as process %d", admin.Text(status.Owner.Host).Shown(), status.Owner.PID)
		return "", nil
	}
	client.Close()
	return whyNot, err
}

func (r *run) startSidecar() (err error) {
	cfg := r.ownConfig
	s := &sidecar{cfg: cfg, names: mgmt.NewNames(cfg.Namespace), service: shovel.New(cfg, r.Log)}
	if s.client, err = admin.Connect(r.ctx, cfg); err != nil {
		return err
	}
	r.sidecar = s
	s.running, s.cancel = context.WithCancel(context.WithoutCancel(r.ctx))
	s.group, s.running = errgroup.WithContext(s.running)
	s.group.Go(func() error { return s.service.Run(s.running) })
	if cfg.Listen == "" {
		return nil
	}
	server, err := dashboard.Listen(cfg.Listen)
	if err != nil {
		return err
	}
	s.group.Go(func() error { return server.Serve(s.running, cfg, s.service, r.Log) })
	how := "log in with the broker's account"
	s.dashboard = server.URL()
	if cfg.User() == "guest" {
		s.dashboard, how = server.GuestLink(), "the link lets guest in"
	}
	r.field("Dashboard", "%s while the demo runs; %s", s.dashboard, how)
	return nil
}

func (s *sidecar) awaitReleasing(ctx context.Context) error {
	if !s.own() {
		return nil
	}
	released := poll(ctx, 3*patience, func() bool { return s.service.Totals().Takeovers > 0 || s.running.Err() != nil })
	switch {
	case s.running.Err() != nil:
		return fmt.Errorf("the demo's sidecar has stopped: %w", context.Cause(s.running))
	case !released:
		return cmp.Or(ctx.Err(), errors.New("the demo's sidecar did not start in time"))
	}
	return nil
}

func (s *sidecar) stop() {
	s.client.Close()
	if !s.own() {
		return
	}
	// A declaration that was cut short could land after its queue's deletion.
	poll(s.running, patience, func() bool { return s.service.Totals().Connected })
	s.cancel()
	_ = s.group.Wait() // awaitReleasing has reported a failure that mattered
}

// poll reports whether the condition came true before the time or ctx ran out.
func poll(ctx context.Context, within time.Duration, condition func() bool) bool {
	for end := time.Now().Add(within); !condition(); {
		if time.Now().After(end) || !sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
	return true
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
