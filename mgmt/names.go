// Package mgmt knows what rabbit-qps keeps in the broker: the names, the
// declarations, and the management API calls that make and find queues.
package mgmt

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/config"
)

// The routing keys that reach Names.Holds and Names.Replay.
const (
	HoldKey   = "hold"
	ReplayKey = "replay"
)

const (
	defaultPrefix   = "qps_"
	namespacePrefix = "qps."
	markPrefix      = "empty_"
	readableBytes   = 64
	hashBytes       = 16
)

// Names are one installation's exchanges and queues.
type Names struct {
	Exchange, UnknownExchange, Control, Admin string

	Ingress, Dead, Holds, Replay, Owner, State string
	// LegacyUnknown is the original's queue for new keys. It can exist in the default namespace only.
	LegacyUnknown string

	prefix string
}

// NewNames returns the names in a namespace; "" is the default one.
func NewNames(namespace string) Names {
	if namespace == "" {
		return namesAfter(defaultPrefix)
	}
	return namesAfter(namespacePrefix + namespace + "_")
}

func namesAfter(prefix string) Names {
	return Names{
		Exchange:        prefix + "exchange",
		UnknownExchange: prefix + "unknown_exchange",
		Control:         prefix + "control",
		Admin:           prefix + "admin",
		Ingress:         prefix + "ingress",
		Dead:            prefix + "dead",
		Holds:           prefix + "holds",
		Replay:          prefix + "replay",
		Owner:           prefix + "owner",
		State:           prefix + "state",
		LegacyUnknown:   prefix + "unknown_queue",
		prefix:          prefix,
	}
}

// FixedExchanges and FixedQueues are those that Declare makes.
func (n Names) FixedExchanges() []string {
	return []string{n.Exchange, n.UnknownExchange, n.Control, n.Admin}
}

func (n Names) FixedQueues() []string {
	queues := []string{n.Ingress, n.Dead, n.Holds, n.Replay, n.Owner, n.State}
	for tier := range backlog.Tiers {
		queues = append(queues, n.Queue(backlog.Queue{Tier: tier}))
	}
	return queues
}

// Queue names a tier or a key queue, in ASCII and under 255 bytes. The names
// are a stored format: a change would strand the messages that are waiting.
func (n Names) Queue(q backlog.Queue) string {
	if q.Key == "" {
		return n.prefix + "wait_" + strconv.Itoa(q.Tier)
	}
	return n.keyStem(q.Key) + "_g" + strconv.FormatInt(q.Generation, 36)
}

// keyStem has a part for people to recognise, then a hash that keeps names apart.
func (n Names) keyStem(key string) string {
	readable := []byte(key[:min(len(key), readableBytes)])
	for i, b := range readable {
		if !isReadable(b) {
			readable[i] = '-'
		}
	}
	hash := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s%s_%x", n.KeyQueuePrefix(), readable, hash[:hashBytes])
}

func isReadable(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '.' || b == '_'
}

// Mark names the exchange that the first release kept while it made or deleted a quorum queue.
func (n Names) Mark(queue string) string {
	return n.prefix + markPrefix + strings.TrimPrefix(queue, n.prefix)
}

// Commands names the exclusive queue on which an instance takes operators' commands.
func (n Names) Commands(instance string) string { return n.prefix + "commands_" + instance }

var (
	unprefixed      = namesAfter("")
	unprefixedFixed = unprefixed.FixedQueues()
	// Any name after key_ may be one of the original's queues. The last few kinds are the first release's.
	madeQueue = regexp.MustCompile(`(?s)^(key_.+|commands_.+|dead_lock|(anteroom|delay_\d+|overflow_(lock|shared)_.*_[0-9a-f]{32}_p\d+)(_g[0-9a-z]{8,})?)$`)
)

// OwnQueue reports whether a queue belongs to rabbit-qps, in any namespace, or to the original.
func OwnQueue(name string) bool {
	_, rest, ok := splitName(name)
	return ok && (rest == unprefixed.LegacyUnknown || slices.Contains(unprefixedFixed, rest) || madeQueue.MatchString(rest))
}

// OwnExchange reports whether an exchange belongs to rabbit-qps, in any namespace.
func OwnExchange(name string) bool {
	_, rest, ok := splitName(name)
	if marked, isMark := strings.CutPrefix(rest, markPrefix); isMark {
		return ok && madeQueue.MatchString(marked)
	}
	// The dead commands declare an exchange with the dead queue's name.
	return ok && (rest == unprefixed.Dead || slices.Contains(unprefixed.FixedExchanges(), rest))
}

// splitName takes an installation's prefix off a name, if it has one.
func splitName(name string) (namespace, rest string, ok bool) {
	if rest, ok = strings.CutPrefix(name, defaultPrefix); ok {
		return "", rest, true
	}
	if rest, ok = strings.CutPrefix(name, namespacePrefix); !ok {
		return "", "", false
	}
	namespace, rest, ok = strings.Cut(rest, "_")
	return namespace, rest, ok && config.ValidNamespace(namespace)
}
