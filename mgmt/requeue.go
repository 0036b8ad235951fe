package mgmt

import (
	"context"
	"regexp"
	"slices"
)

// RequeueIsSafe reports whether a message that is read from one of rabbit-qps's
// queues and not acknowledged is sure to be there for the next reader. A policy's
// delivery limit would drop it, and a delayed retry would hide it.
//
// It errs towards no: a policy counts even if another outranks it, or its pattern cannot be read.
func (c *Client) RequeueIsSafe(ctx context.Context, queue string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	policies, operatorPolicies, err := c.Policies(ctx)
	return err == nil && !slices.ContainsFunc(slices.Concat(policies, operatorPolicies), func(p Policy) bool {
		matches, unreadable := regexp.MatchString(p.Pattern, queue)
		return (matches || unreadable != nil) && (p.Definition["delivery-limit"] != nil || p.Definition["delayed-retry-type"] != nil)
	}), err
}
