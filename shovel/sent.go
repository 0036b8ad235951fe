package shovel

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
)

// sentMessages keeps the last released messages, for peek --sent.
type sentMessages struct {
	most  int
	clock session.Clock
	// ring has its oldest at next.
	ring []admin.Message
	next int
}

func describe(clock session.Clock, key string, to header.Route, content amqp.Publishing, at qps.Time) admin.Message {
	m := admin.Describe(content)
	m.Key, m.Exchange, m.Destination, m.At = admin.Text(key), admin.Text(to.Exchange), admin.Text(to.RoutingKey), clock.Show(at)
	return m
}

func (s *sentMessages) add(key string, out *outgoing, now qps.Time) {
	if s.most == 0 {
		return
	}
	m := describe(s.clock, key, out.To, out.Content, now)
	if len(s.ring) < s.most {
		s.ring = append(s.ring, m)
		return
	}
	s.ring[s.next] = m
	s.next = (s.next + 1) % len(s.ring)
}

// last gives the latest releases, oldest first.
func (s *sentMessages) last(key admin.Text, most int) admin.Reply {
	if s.most == 0 {
		return admin.Reply{Error: "the owner keeps no released messages: start it with --keep-sent N"}
	}
	var reply admin.Reply
	for i := len(s.ring) - 1; i >= 0 && len(reply.Messages) < most; i-- {
		if m := s.ring[(s.next+i)%len(s.ring)]; key == "" || m.Key == key {
			reply.Messages = append(reply.Messages, m)
		}
	}
	slices.Reverse(reply.Messages)
	return reply
}
