package audit

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// Limits are the shortest that a policy sets on any of the installation's
// queues, or would set on a new one. Zero is none.
type Limits struct {
	MessageTTL, Expires time.Duration
}

// Keys of a policy's definition.
const (
	messageTTL         = "message-ttl"
	expires            = "expires"
	deliveryLimit      = "delivery-limit"
	maxLength          = "max-length"
	maxLengthBytes     = "max-length-bytes"
	overflow           = "overflow"
	deadLetterExchange = "dead-letter-exchange"

	rejectPublish = "reject-publish"
)

const (
	// unreachable is a count of messages or deliveries that is as good as no limit.
	unreachable = math.MaxInt32
	// promptTimeout is the longest DisconnectedTimeout that is no problem, in milliseconds.
	promptTimeout = 5000
)

// review works out what a vhost's policies do to an installation. It is pure.
type review struct {
	Installation
	policies, operatorPolicies ranking
}

func newReview(of Installation, policies, operatorPolicies []mgmt.Policy) review {
	return review{of, rank(policies, false, of.QueueType), rank(operatorPolicies, true, of.QueueType)}
}

func (r review) all() []*policy { return slices.Concat(r.policies, r.operatorPolicies) }

// drops reviews the given queues, the fixed ones, and a key queue that does not exist yet.
func (r review) drops(queues []string) (limits Limits, found []problem.Problem) {
	reported := map[*policy]bool{}
	for _, queue := range slices.Concat(r.Names.FixedQueues(), []string{r.Names.KeyQueuePrefix() + "*"}, queues) {
		operators, policies := r.operatorPolicies.applying(queue), r.policies.applying(queue)
		applying, dropsHead := slices.Concat(policies, operators), mayDropHead(policies, operators)
		for _, p := range applying {
			limits = Limits{p.shorter(messageTTL, limits.MessageTTL), p.shorter(expires, limits.Expires)}
			if harms := r.harms(p, dropsHead); len(harms) > 0 && !reported[p] {
				reported[p] = true
				found = append(found, problem.Problem{
					Kind: problem.Policy, Subject: p.title(), Mend: r.mend(p.operator),
					Detail: fmt.Sprintf("%s applies to rabbit-qps's queues, such as %q, and can lose messages: %s",
						p.title(), queue, strings.Join(append(harms, leaks(applying)...), "; ")),
				})
			}
		}
	}
	return limits, found
}

// mayDropHead reports whether a policy overrides a quorum queue's x-overflow. An operator policy
// comes first. Such a queue takes reject-publish-dlx for drop-head.
func mayDropHead(policies, operators []*policy) bool {
	drops := func(p *policy) bool { return p.Definition[overflow] != nil && p.Definition[overflow] != rejectPublish }
	overruled := len(operators) > 0 && !slices.ContainsFunc(operators, func(p *policy) bool { return p.Definition[overflow] == nil })
	return slices.ContainsFunc(operators, drops) || !overruled && slices.ContainsFunc(policies, drops)
}

// harms words each way in which a policy drops messages.
func (r review) harms(p *policy, dropsHead bool) (harms []string) {
	// On a classic queue our x-overflow wins.
	dropsHead = dropsHead && r.QueueType == config.Quorum
	const dropsOldest = "with its overflow drops the oldest"
	for _, harm := range []struct {
		key, effect string
		applies     bool
		harmless    float64
	}{
		{messageTTL, "drops what waits for longer in a queue that no instance is reading", true, math.Inf(1)},
		{expires, "deletes a queue that no instance has used for so long", true, math.Inf(1)},
		{deliveryLimit, "drops what is read again after restarts and faults", true, unreachable},
		{maxLength, dropsOldest, dropsHead, unreachable},
		{maxLengthBytes, dropsOldest, dropsHead, math.Inf(1)},
	} {
		// A negative delivery-limit is none.
		if value, set := p.number(harm.key); set && harm.applies && value >= 0 && value < harm.harmless {
			harms = append(harms, fmt.Sprintf("%s %.0f %s", harm.key, value, harm.effect))
		}
	}
	return harms
}

// leaks words a dead-letter-exchange, which does nothing until a policy drops messages.
func leaks(applying []*policy) []string {
	for _, p := range applying {
		if exchange, set := p.Definition[deadLetterExchange].(string); set {
			return []string{fmt.Sprintf("%s %q gets dropped messages with no limit, and in rabbit-qps's own format", deadLetterExchange, exchange)}
		}
	}
	return nil
}

// failover finds queues that RabbitMQ 4.3 would leave with a dead node's consumers.
func (r review) failover() []problem.Problem {
	if !r.waitsForLostNodes() {
		return nil
	}
	slow := func(p *policy) bool {
		timeout, set := p.number(mgmt.DisconnectedTimeout)
		return !set || timeout > promptTimeout
	}
	for _, queue := range r.Names.FixedQueues() {
		applying := r.policies.applying(queue)
		if r.Survey.FailsOverLate(queue) && (len(applying) == 0 || slices.ContainsFunc(applying, slow)) {
			return []problem.Problem{{
				Kind: problem.Failover, Subject: mgmt.DisconnectedTimeout, Mend: r.mend(false),
				Detail: fmt.Sprintf("rabbit-qps's queues, such as %q, have no short %s, so if the owner's node dies "+
					"nothing is released until the broker's timeout has passed, which by default is a minute", queue, mgmt.DisconnectedTimeout),
			}}
		}
	}
	return nil
}

func (r review) waitsForLostNodes() bool {
	var major, minor int
	_, _ = fmt.Sscanf(r.BrokerVersion, "%d.%d", &major, &minor)
	return r.QueueType == config.Quorum && (major > 4 || major == 4 && minor >= 3)
}

// mend is the command that gives the installation's queues a harmless policy, ahead of all others.
// A queue has only one of each sort, so the one command mends every problem, and keeps the harmless keys.
func (r review) mend(operator bool) string {
	command, ranked := "set_policy", r.policies
	// A definition may not be empty, and before RabbitMQ 3.13 an operator policy has no overflow.
	definition := map[string]any{overflow: rejectPublish}
	if operator {
		command, ranked, definition = "set_operator_policy", r.operatorPolicies, map[string]any{maxLength: unreachable}
	} else if r.waitsForLostNodes() {
		definition[mgmt.DisconnectedTimeout] = 0
	}
	if applying := ranked.applying(r.Names.Ingress); len(applying) > 0 && !applying[0].doubtful {
		kept := maps.Clone(applying[0].Definition)
		for _, key := range []string{messageTTL, expires, deliveryLimit, maxLength, maxLengthBytes, overflow} {
			delete(kept, key)
		}
		maps.Copy(kept, definition)
		definition = kept
	}
	priority := 1
	if len(ranked) > 0 {
		priority = max(priority, ranked[0].Priority+1)
	}
	text, _ := json.Marshal(definition) // it came from JSON
	return shellescape.QuoteCommand([]string{
		"rabbitmqctl", command, "-p", r.Vhost, "--apply-to", "queues", "--priority", strconv.Itoa(priority),
		r.Names.Prefix() + "policy", "^" + regexp.QuoteMeta(r.Names.Prefix()), string(text),
	})
}

func (p *policy) title() string {
	if p.operator {
		return "operator policy " + strconv.Quote(p.Name)
	}
	return "policy " + strconv.Quote(p.Name)
}

// shorter lowers a limit to the policy's. A message-ttl of 0 counts as 1 ms, since zero is none.
func (p *policy) shorter(key string, limit time.Duration) time.Duration {
	const longest = float64(math.MaxInt64 / time.Millisecond)
	ms, set := p.number(key)
	if d := time.Duration(min(max(ms, 1), longest)) * time.Millisecond; set && (limit == 0 || d < limit) {
		return d
	}
	return limit
}
