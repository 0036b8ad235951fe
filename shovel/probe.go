package shovel

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	// Each refusal closes a channel, and leaves a line in the broker's log.
	askAgainAfter = time.Second
	// A problem outlasts the last refusal by this much, in case no message is left to ask again.
	refusalStandsFor = 30 * time.Second
	// full keeps every message back. unknownLength keeps back only those with a qps-max-ready.
	full, unknownLength = math.MaxInt32, 1e9
)

// probe counts a destination's ready messages. A missing one has none, so that its
// messages go on to be dead letters. Any other refusal is no answer, and they wait.
func probe(s *session.Session, p qps.Probe) probed {
	q, err := s.Prober.Inspect(p.Queue)
	result := probed{queue: p.Queue, ready: q.Messages, missing: wire.Missing(err)}
	exclusive := wire.RefusedWith(err, amqp.ResourceLocked)
	switch {
	case err == nil || result.missing:
		s.Problems.Clear(problem.Permission, p.Queue)
	case exclusive && p.MaxReady == message.AnyLength:
		result.ready = unknownLength
	case exclusive || wire.RefusedWith(err, amqp.AccessRefused):
		cannot := problem.CannotInspect(s.Config.User(), s.Config.Vhost(), p.Queue)
		cannot.Until = time.Now().Add(refusalStandsFor)
		s.Problems.Raise(cannot)
		session.Sleep(s.Open, askAgainAfter)
		fallthrough
	default:
		result.ready = full
	}
	return result
}
