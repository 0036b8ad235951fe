package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

const matchTimeout = 100 * time.Millisecond

// The broker passes over a policy that has a key which the queue's type does not support.
var (
	unsupported = map[string][]string{
		config.Classic: {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size", "delivery-limit", "dead-letter-strategy"},
		config.Quorum: {
			"max-age", "stream-max-segment-size-bytes", "initial-cluster-size", "max-priority", "queue-mode", "queue-master-locator",
			"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
		},
	}
	unsupportedByVersion = map[string][]string{
		config.Classic: {"queue-leader-locator", "max-in-memory-length", "max-in-memory-bytes", "target-group-size"},
	}
)

// policy is one that can apply to the installation's type of queue.
type policy struct {
	mgmt.Policy
	operator bool
	// pattern is nil if it cannot be read. Go's regexp lacks the lookahead of the common ^(?!amq\.).
	pattern *regexp2.Regexp
	// doubtful is set if only some versions of RabbitMQ apply it.
	doubtful bool
}

// ranking is the policies of one sort, highest priority first.
type ranking []*policy

func rank(policies []mgmt.Policy, operator bool, queueType string) (r ranking) {
	for _, p := range policies {
		has := func(key string) bool { return p.Definition[key] != nil }
		if !slices.Contains([]string{"all", "queues", queueType + "_queues"}, p.ApplyTo) || slices.ContainsFunc(unsupported[queueType], has) {
			continue
		}
		pattern, err := regexp2.Compile(p.Pattern, regexp2.RE2)
		if err == nil {
			pattern.MatchTimeout = matchTimeout
		}
		r = append(r, &policy{p, operator, pattern, slices.ContainsFunc(unsupportedByVersion[queueType], has)})
	}
	slices.SortFunc(r, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	return r
}

// applying returns each policy that may be the one that the broker applies to a queue, which
// need not exist. There are several if their priorities are equal, or if one is in doubt.
func (r ranking) applying(queue string) (found []*policy) {
	var certain *policy
	for _, p := range r {
		if certain != nil && p.Priority < certain.Priority {
			break
		}
		matches, known := p.matches(queue)
		if matches || !known {
			found = append(found, p)
		}
		if matches && !p.doubtful {
			certain = p
		}
	}
	return found
}

func (p *policy) matches(queue string) (matches, known bool) {
	if p.pattern == nil {
		return false, false
	}
	matches, err := p.pattern.MatchString(queue)
	if err != nil {
		p.pattern = nil // or it would time out again for every queue
	}
	return matches, err == nil
}

func (p *policy) number(key string) (float64, bool) {
	value, ok := p.Definition[key].(float64)
	return value, ok
}
