package mgmt

import (
	"context"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"
)

// Policy is a policy or an operator policy.
type Policy = rabbithole.Policy

// Policies lists the vhost's policies of both sorts, which the management tag may read.
func (c *Client) Policies(ctx context.Context) (policies, operatorPolicies []Policy, err error) {
	var operators []rabbithole.OperatorPolicy
	err = c.call(ctx, request{action: "list the policies", timeout: requestTimeout}, func(api *rabbithole.Client) (err error) {
		if policies, err = api.ListPoliciesIn(c.vhost); err == nil {
			operators, err = api.ListOperatorPoliciesIn(c.vhost)
		}
		return err
	})
	for _, policy := range operators {
		operatorPolicies = append(operatorPolicies, Policy(policy))
	}
	return policies, operatorPolicies, err
}
