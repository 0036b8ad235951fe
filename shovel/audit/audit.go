// Package audit watches for what others do to an installation in the broker: stray
// bindings, policies that drop messages, and routes that lead back to the entrance.
package audit

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const checkEvery = 1500 * time.Millisecond

// Installation is what an Audit watches.
type Installation struct {
	Names            mgmt.Names
	Vhost, QueueType string
	Survey           mgmt.Survey
	// BrokerVersion is the "version" among the AMQP connection's properties.
	BrokerVersion string
}

// Audit checks one installation through the management API. While that is
// down, the last findings stand.
type Audit struct {
	policies *policyCheck
	checks   []*check
	log      *slog.Logger
}

// check is one part of the audit. Each runs by itself, so that a slow one delays no other.
type check struct {
	run func(context.Context) error
	// withdraw ends the problems that only another run could end.
	withdraw func()
	failing  bool
}

// New does not connect.
func New(api *mgmt.Client, of Installation, board *problem.Board, log *slog.Logger) *Audit {
	bindings := &bindingCheck{api: api, board: board, refused: map[string]time.Time{}}
	policies := &policyCheck{api: api, of: of, board: board}
	return &Audit{policies: policies, log: log, checks: []*check{
		{run: bindings.run, withdraw: bindings.withdraw},
		{run: policies.run, withdraw: policies.withdraw},
	}}
}

// Check audits once, and returns when it is done or ctx ends. It must not overlap Run.
// Call it before mgmt.TakeOver, during which a stray binding would have messages repeat.
func (a *Audit) Check(ctx context.Context) {
	a.each(func(c *check) { a.once(ctx, c) })
}

// Run audits until ctx ends. It then withdraws what it can no longer vouch for.
func (a *Audit) Run(ctx context.Context) {
	a.each(func(c *check) {
		defer c.withdraw()
		for ticks := time.Tick(checkEvery); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-ticks:
				a.once(ctx, c)
			}
		}
	})
}

// Limits is safe from any goroutine. It is zero until a check has succeeded.
func (a *Audit) Limits() Limits {
	if limits := a.policies.limits.Load(); limits != nil {
		return *limits
	}
	return Limits{}
}

func (a *Audit) each(do func(*check)) {
	var all sync.WaitGroup
	for _, c := range a.checks {
		all.Go(func() { do(c) })
	}
	all.Wait()
}

func (a *Audit) once(ctx context.Context, c *check) {
	err := c.run(ctx)
	if err != nil && !c.failing && ctx.Err() == nil {
		a.log.Warn("cannot check the vhost for problems; the last findings stand", "cause", err)
	}
	c.failing = err != nil
}
