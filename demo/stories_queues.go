package demo

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const ms = time.Millisecond

// job is a customer's series of messages for the queue "jobs".
func job(customer string, count int, at, every time.Duration, limit string) message {
	m := message{text: customer, count: count, at: at, every: every, queue: "jobs", reaches: to("jobs")}
	if limit != "" {
		m.key, m.headers = customer, rate(limit)
	}
	return m
}

func floodAndTrickles(limit string) []message {
	return []message{
		job("acme", 20, 0, 0, limit),
		job("bakery", 3, 300*ms, 750*ms, limit),
		job("cinema", 3, 600*ms, 750*ms, limit),
	}
}

var qpsDemo = Demo{
	Name:       "qps",
	ChooseWhen: "one busy customer must not delay the others, or overrun an API",
	story:      "three customers, one of them flooding",
	queues:     []queue{{name: "jobs"}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `Three customers share a queue, whose worker does 10 jobs a second.
acme sends 20 jobs at once. bakery and cinema send 3 each, now and then.`,
		branches: []branch{{queue: "jobs"}},
		messages: floodAndTrickles(""),
		work:     100 * ms,
		timeline: true,
		orders:   []order{{"the quiet customers had to wait for the whole flood", "acme #20", "bakery #1"}},
		lesson:   "A queue is first come, first served, so one customer's flood is everyone's delay.",
	}, {
		title: "Throttled",
		intro: `The same jobs, queue and worker. The publisher now sends to rabbit-qps, with two headers:
qps-key is the customer's name, and qps-rate is 4/s.`,
		throttled: true,
		branches:  []branch{{queue: "jobs"}},
		messages:  floodAndTrickles("4/s"),
		work:      100 * ms,
		timeline:  true,
		orders: []order{
			{"bakery did not wait for the flood", "bakery #3", "acme #20"},
			{"cinema did not wait for the flood", "cinema #3", "acme #20"},
		},
		lesson: "Each key has its own line and its own limit, so only the customer who floods waits.",
	}},
	traffic: []message{
		job("acme", 160, 0, 50*time.Second, "4/s"),
		job("bakery", 1, 0, time.Second, "4/s"),
		job("cinema", 12, 0, 10*time.Second, "2/s"),
	},
}

var pacedByPriority = amqp.Table{"qps-rate": "2/s", "qps-max-priority": int32(9)}

var priorityDemo = Demo{
	Name:       "priority",
	ChooseWhen: "a few urgent messages must overtake a backlog",
	story:      "a security alert overtakes a backlog of newsletters",
	queues:     []queue{{name: "ranked-mail", arguments: amqp.Table{"x-max-priority": int32(9)}}, {name: "mail"}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `A queue declared with x-max-priority hands out higher priorities first.
Five newsletters and then an alert are waiting when the worker starts.`,
		branches:    []branch{{queue: "ranked-mail"}},
		workersLate: true,
		work:        100 * ms,
		messages: []message{
			{text: "newsletter", count: 5, queue: "ranked-mail", reaches: to("ranked-mail")},
			{text: "security alert", priority: 9, queue: "ranked-mail", reaches: to("ranked-mail")},
		},
		orders: []order{{"the alert was sent last, and arrived first", "security alert", "newsletter #1"}},
		lesson: "Only what is still in the queue can be overtaken, so give such workers a small prefetch.",
	}, {
		title: "Throttled",
		intro: `Under a limit the backlog waits in rabbit-qps, so that is where the alert must overtake.
qps-max-priority allows it, and the destination can be an ordinary queue.`,
		throttled: true,
		branches:  []branch{{queue: "mail"}},
		messages: []message{
			{text: "newsletter", count: 7, queue: "mail", key: "smtp", headers: pacedByPriority, reaches: to("mail")},
			{text: "security alert", at: 700 * ms, priority: 9, queue: "mail", key: "smtp", headers: pacedByPriority, reaches: to("mail")},
		},
		orders: []order{{"the alert overtook the newsletters that were waiting", "security alert", "newsletter #7"}},
		lesson: "An urgent message is its key's next release. It jumps the line, but not the limit.",
	}},
}

var delayedDemo = Demo{
	Name:       "delayed",
	ChooseWhen: "work must happen later: a reminder, a retry, a cooling-off period",
	story:      "orders that are processed after a delay, with no plugin",
	queues:     []queue{{name: "waiting", expiresTo: "orders"}, {name: "orders"}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `The usual way to delay a message is to let it expire in a queue that nobody reads,
whose dead-letter exchange leads to the real queue.`,
		branches: []branch{{queue: "orders", behind: "waiting"}},
		messages: []message{
			{text: "standard order", queue: "waiting", expiration: 2000 * ms, reaches: to("orders")},
			{text: "express order", queue: "waiting", expiration: 500 * ms, reaches: to("orders")},
		},
		orders: []order{{"the short delay was stuck behind the long one", "standard order", "express order"}},
		lesson: "Only the first message in a queue can expire, so this works only if all delays are equal.",
	}, {
		title:     "With x-delay",
		intro:     "rabbit-qps reads the delayed-message plugin's header, in milliseconds. It needs no qps-key.",
		throttled: true,
		branches:  []branch{{queue: "orders"}},
		messages: []message{
			{text: "standard order", queue: "orders", headers: amqp.Table{"x-delay": int32(2000)}, reaches: to("orders")},
			{text: "express order", queue: "orders", headers: amqp.Table{"x-delay": int32(500)}, reaches: to("orders")},
		},
		orders: []order{{"the short delay did not wait for the long one", "express order", "standard order"}},
		lesson: "Long delays wait in durable queues, so they survive a restart.",
	}, {
		title:     "Delayed, then throttled",
		intro:     "Four orders fall due at the same moment. With a key and a rate, they join a line then.",
		throttled: true,
		branches:  []branch{{queue: "orders"}},
		messages: []message{
			{text: "pre-order", count: 4, queue: "orders", key: "shop", headers: amqp.Table{"x-delay": int32(1000), "qps-rate": "2/s"}, reaches: to("orders")},
		},
		lesson: "The delay comes first, and then the limit.",
	}},
}

var lazyDemo = Demo{
	Name:       "lazy",
	ChooseWhen: "a backlog may grow larger than the broker's memory",
	story:      "a large backlog, held on disk",
	queues:     []queue{{name: "archive", lazy: true}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `5,000 persistent messages of 8 KiB arrive while the worker is away.
The broker reports on itself every five seconds, so its figures may take a moment.`,
		branches:    []branch{{queue: "archive"}},
		workersLate: true,
		messages:    []message{{text: "scan", count: 5000, size: 8 << 10, queue: "archive", reaches: to("archive")}},
		inspect:     inspectQueue,
		lesson:      "The backlog waited on disk. But the worker met all of it at once.",
	}, {
		title: "Throttled",
		intro: `2,000 more go through rabbit-qps, at 4 a second: over eight minutes of work.
The demo watches the first few, and then discards the rest.`,
		throttled: true,
		branches:  []branch{{queue: "archive"}},
		messages:  []message{{text: "scan", count: 2000, size: 8 << 10, queue: "archive", key: "scanner", headers: rate("4/s"), reaches: to("archive")}},
		sample:    8,
		inspect:   inspectLine,
		lesson:    "A long line moves out of rabbit-qps's memory, into a durable queue that goes when it has drained.",
	}},
}
