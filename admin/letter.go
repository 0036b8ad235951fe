package admin

import (
	"cmp"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The headers that the owner puts on a dead letter.
const (
	ErrorHeader  = "qps-error"
	ParkedHeader = "qps-parked"
)

// RedeliveryHeaders are what a quorum queue adds to a message that it got back.
var RedeliveryHeaders = []string{"x-delivery-count", "x-acquired-count"}

// DeadFilter chooses dead letters. The zero value chooses all.
type DeadFilter struct {
	// Key is a whole key.
	Key Text `json:"key,omitempty"`
	// Reason is any part of the error, in any letter case.
	Reason Text `json:"reason,omitempty"`
	// Until leaves out the letters that died later. A count alone does not, since
	// those that die while the queue is rotated stand among the older ones.
	Until time.Time `json:"until,omitzero"`
}

func (f DeadFilter) matches(l letter) bool {
	return (f.Key == "" || f.Key == l.parked("key")) && (f.Until.IsZero() || !l.died().After(f.Until)) &&
		strings.Contains(strings.ToLower(string(l.reason())), strings.ToLower(string(f.Reason)))
}

// letter is a delivery from the dead queue.
type letter amqp.Delivery

func (l letter) bookkeeping() amqp.Table {
	table, _ := l.Headers[ParkedHeader].(amqp.Table)
	return table
}

func (l letter) parked(field string) Text { return Text(fieldText(l.bookkeeping()[field])) }

func (l letter) reason() Text { return Text(fieldText(l.Headers[ErrorHeader])) }

func (l letter) died() time.Time {
	if at, ok := l.bookkeeping()["at"].(int64); ok {
		return time.Unix(0, at)
	}
	return time.Time{}
}

func (l letter) describe() Message {
	l.UserId = cmp.Or(l.UserId, string(l.parked("user")))
	m := Describe(Republish(amqp.Delivery(l)))
	for _, name := range append([]string{ErrorHeader, ParkedHeader}, RedeliveryHeaders...) {
		delete(m.Headers, Text(name))
	}
	m.Key, m.Exchange, m.Destination, m.Error = l.parked("key"), l.parked("exchange"), l.parked("to"), l.reason()
	m.At = l.died()
	return m
}

// copy is the letter as it was stored, but that it hides the user_id, for which the
// broker would close the channel of any other account.
func (l letter) copy() amqp.Publishing {
	p := Republish(amqp.Delivery(l))
	p.Headers = make(amqp.Table, len(l.Headers)+1)
	maps.Copy(p.Headers, l.Headers)
	for _, name := range RedeliveryHeaders {
		delete(p.Headers, name)
	}
	if p.UserId != "" {
		parked := amqp.Table{"user": p.UserId}
		maps.Copy(parked, l.bookkeeping())
		p.Headers[ParkedHeader], p.UserId = parked, ""
	}
	return p
}

func (l letter) wasReturnedToQuorumQueue() bool {
	return l.Redelivered && (l.Headers[RedeliveryHeaders[0]] != nil || l.Headers[RedeliveryHeaders[1]] != nil)
}
