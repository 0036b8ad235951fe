package layers

import (
	"context"
	"log/slog"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/shovel"
)

type runningService struct {
	*shovel.Service
	t      *testing.T
	cancel context.CancelFunc
	ended  chan error
}

func runService(t *testing.T, cfg config.Config) runningService {
	ctx, cancel := context.WithCancel(t.Context())
	s := runningService{shovel.New(cfg, slog.New(slog.DiscardHandler)), t, cancel, make(chan error, 1)}
	go func() { s.ended <- s.Run(ctx) }()
	return s
}

func (s runningService) await(what string, condition func(admin.Totals) bool) {
	s.t.Helper()
	rig.Await(s.t, rig.Patience, what, func() bool { return condition(s.Totals()) })
}

func (s runningService) stop() {
	s.t.Helper()
	s.cancel()
	rig.Await(s.t, rig.Patience, "the service to stop", func() bool { return len(s.ended) > 0 })
	require.NoError(s.t, <-s.ended)
}

// It is not parallel, since it looks at every goroutine in the process.
func TestServiceLeavesNoGoroutine(t *testing.T) {
	const deep, delayed = 200, 5
	r := rig.New(t)
	proxy, proxied := rig.Proxy(t, r.AMQP)
	cfg := configFor(t, config.Options{}, rig.Endpoints{AMQP: proxied, Management: r.Management})
	source := r.Source()
	before := goleak.IgnoreCurrent()
	holdsAll := func(takeovers uint64) func(admin.Totals) bool {
		return func(now admin.Totals) bool {
			return now.Takeovers >= takeovers && now.Waiting >= deep-1 && now.Delayed >= delayed && now.Queues == 1
		}
	}

	first := runService(t, cfg)
	first.await("an owner", func(now admin.Totals) bool { return now.Owner })
	source.SendMany(0, deep, amqp.Table{"qps-rate": "1/h"})
	source.SendMany(1, delayed, amqp.Table{"qps-rate": "1/h", "x-delay": 3_600_000})
	first.await("the messages to wait", holdsAll(1))

	proxy.Stop()
	first.await("the cut to be noticed", func(now admin.Totals) bool { return !now.Connected })
	require.NoError(t, proxy.Start())
	first.await("the messages to be found again", holdsAll(2))

	second, third := runService(t, cfg), runService(t, cfg)
	for _, standby := range []runningService{second, third} {
		standby.await("a standby", func(now admin.Totals) bool { return now.Connected })
	}
	third.stop()
	first.stop()
	second.await("the standby to take over", holdsAll(1))
	second.stop()
	proxy.Stop()
	requireNoLeak(t, before)
}
