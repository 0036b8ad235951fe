// Package demo shows RabbitMQ's patterns on a real broker, plain and then
// throttled. A demo is data: Run declares, draws, plays, checks and removes it.
package demo

import (
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// All is every demo, in the order in which to meet them.
var All = []Demo{qpsDemo, directDemo, topicDemo, fanoutDemo, headersDemo, priorityDemo, delayedDemo, lazyDemo}

// Named finds a demo, in any letter case.
func Named(name string) (Demo, bool) {
	i := slices.IndexFunc(All, func(d Demo) bool { return strings.EqualFold(d.Name, strings.TrimSpace(name)) })
	if i < 0 {
		return Demo{}, false
	}
	return All[i], true
}

// Demo is one story. Its names are short: a run puts its own prefix before each.
type Demo struct {
	Name string
	// ChooseWhen says when the pattern is the right one.
	ChooseWhen string

	story string
	// exchange is empty where messages are addressed to a queue.
	exchange, kind string
	queues         []queue
	acts           []act
	// traffic is sent for as long as a live run lasts, in the manner of the last act.
	traffic []message
}

// HasTraffic reports whether the demo can run live.
func (d Demo) HasTraffic() bool { return len(d.traffic) > 0 }

type queue struct {
	name      string
	arguments amqp.Table
	// expiresTo is the queue that takes its expired messages.
	expiresTo string
	// lazy asks for x-queue-mode=lazy, on brokers where that means something.
	lazy bool
}

// act is one round of publishing, and what must come of it.
type act struct {
	title, intro string
	// throttled acts publish to rabbit-qps, which passes messages on to the exchange or queue.
	throttled bool
	branches  []branch
	messages  []message
	// work is how long a worker takes over each message.
	work time.Duration
	// workersLate keeps the workers away until everything is published.
	workersLate bool
	// sample ends the act after so many arrivals; 0 waits for all.
	sample int
	// inspect reports on a backlog: before late workers come, or after a sample.
	inspect func(*run, *take)
	// timeline shows a row for each kind of message, in place of one for each message.
	timeline bool
	// orders are checked besides what every act is: routes, paces and delays.
	orders []order
	lesson string
}

// branch leads to a queue that has a worker.
type branch struct {
	queue string
	// key and match bind it to the demo's exchange.
	key   string
	match amqp.Table
	// behind is a queue that messages wait in first.
	behind string
	// throttled binds rabbit-qps to the exchange in the queue's place.
	throttled bool
}

func (a act) usesSidecar() bool {
	return a.throttled || slices.ContainsFunc(a.branches, func(b branch) bool { return b.throttled })
}

// message is one message, or a numbered series.
type message struct {
	text  string
	count int
	// at is when the first is sent, and every is the time between them. Live
	// traffic sends the whole series at once, every so often.
	at, every time.Duration
	// queue is its address. Without one it has routingKey.
	queue, routingKey string
	// key is its qps-key.
	key        string
	headers    amqp.Table
	priority   uint8
	expiration time.Duration
	// size pads the body, and makes the message persistent.
	size int
	// reaches lists the queues that must get it, and no other may.
	reaches []string
}

// label names the message of a series that has the given index.
func (m *message) label(i int) string {
	if m.count <= 1 {
		return m.text
	}
	return fmt.Sprintf("%s #%d", m.text, i+1)
}

// order claims that one message arrives before another. Both are labels.
type order struct{ claim, first, then string }
