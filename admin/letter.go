package admin

import (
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
}

func (f DeadFilter) matches(l letter) bool {
	return (f.Key == "" || f.Key == l.parked("key")) &&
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

func (l letter) describe() Message {
	m := Describe(Republish(amqp.Delivery(l)))
	for _, name := range append([]string{ErrorHeader, ParkedHeader}, RedeliveryHeaders...) {
		delete(m.Headers, Text(name))
	}
	m.Key, m.Exchange, m.Destination, m.Error = l.parked("key"), l.parked("exchange"), l.parked("to"), l.reason()
	if at, ok := l.bookkeeping()["at"].(int64); ok {
		m.At = time.Unix(0, at)
	}
	return m
}

// forReplay hides the user_id, for which the broker would close the channel of
// any other account.
func (l letter) forReplay() amqp.Publishing {
	p := Republish(amqp.Delivery(l))
	if p.UserId == "" {
		return p
	}
	parked := amqp.Table{"user": p.UserId}
	maps.Copy(parked, l.bookkeeping())
	headers := amqp.Table{}
	maps.Copy(headers, p.Headers)
	headers[ParkedHeader] = parked
	p.Headers, p.UserId = headers, ""
	return p
}

func (l letter) wasReturnedToQuorumQueue() bool {
	return l.Redelivered && (l.Headers[RedeliveryHeaders[0]] != nil || l.Headers[RedeliveryHeaders[1]] != nil)
}
