package shovel

import (
	"sync/atomic"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/publish"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// sendAgainAfter is the pause after the dead queue or the state's does not take a message.
const sendAgainAfter = 500 * time.Millisecond

// deadLetter says what waits for one to be confirmed: a release, or else a delivery.
type deadLetter struct {
	flight  *flight
	receipt backlog.Receipt
}

// deadLetters publishes to the dead queue.
type deadLetters struct {
	session     *session.Session
	publisher   *publisher
	count       *atomic.Uint64
	unconfirmed int
	// warned keeps a flood of faulty messages out of the log.
	warned throttle
}

func (d *deadLetters) send(m *message.Message, why string, to header.Route, waiting *deadLetter, now qps.Time) {
	s := d.session
	content := m.DeadLetter(why, to, now.Add(s.Clock.Step()), message.HeaderRoom(s.Park.Config.FrameSize))
	d.unconfirmed++
	d.publisher.Send(&outgoing{To: header.Route{RoutingKey: s.Names.Dead}, Key: s.Names.Dead, Content: content, Tag: waiting})
	if d.warned.due(now, time.Second) {
		s.Log.Warn("a message went to "+s.Names.Dead, "key", m.Key(), "reason", why)
	}
}

// answered reports whether the letter is stored. Otherwise it is sent again.
func (d *deadLetters) answered(out *outgoing, now qps.Time) bool {
	if out.Outcome != publish.Confirmed {
		d.sendAgain(d.publisher, out, now)
		return false
	}
	d.unconfirmed--
	d.count.Add(1)
	return true
}

// sendAgain waits for a queue of ours to be declared again, or to have room.
func (d *deadLetters) sendAgain(p *publisher, out *outgoing, now qps.Time) {
	if d.warned.due(now, time.Second) {
		d.session.Log.Warn("one of rabbit-qps's queues is not taking messages; a policy may limit its length", "queue", out.To.RoutingKey, "reason", out.Reason)
	}
	time.AfterFunc(sendAgainAfter, func() { p.Send(out) })
}
