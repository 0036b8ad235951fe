package audit

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// Listing the queues is costly when there are thousands.
const listEvery = time.Minute

// policyCheck keeps the Limits, and the problems of kinds Policy and Failover.
type policyCheck struct {
	api    *mgmt.Client
	of     Installation
	board  *problem.Board
	limits atomic.Pointer[Limits]

	// The last findings are from these, and are good until they change or it is time to list again.
	policies, operatorPolicies []mgmt.Policy
	listAt                     time.Time
	// queues finds a pattern that names only some of the key queues.
	queues []string
}

func (c *policyCheck) run(ctx context.Context) error {
	policies, operatorPolicies, err := c.api.Policies(ctx)
	if err != nil {
		return err
	}
	if time.Now().Before(c.listAt) && reflect.DeepEqual(policies, c.policies) && reflect.DeepEqual(operatorPolicies, c.operatorPolicies) {
		return nil
	}
	c.policies, c.operatorPolicies, c.listAt = policies, operatorPolicies, time.Now().Add(listEvery)
	r := newReview(c.of, policies, operatorPolicies)
	// At once, since the listing may be slow.
	c.publish(r)
	if !slices.ContainsFunc(r.all(), func(p *policy) bool { return len(r.harms(p, true)) > 0 }) {
		return nil
	}
	queues, err := c.api.DurableQueues(ctx)
	if err == nil {
		c.queues = queues
		c.publish(r)
	}
	return err
}

func (c *policyCheck) publish(r review) {
	limits, drops := r.drops(c.queues)
	c.limits.Store(&limits)
	c.board.Replace(problem.Policy, drops)
	c.board.Replace(problem.Failover, r.failover())
}

func (c *policyCheck) withdraw() {
	c.listAt = time.Time{}
	c.board.Replace(problem.Policy, nil)
	c.board.Replace(problem.Failover, nil)
}
