package demo

import amqp "github.com/rabbitmq/amqp091-go"

func to(queues ...string) []string { return queues }

func rate(limit string) amqp.Table { return amqp.Table{"qps-rate": limit} }

var mailBranches = []branch{{queue: "basic-mail", key: "ordinary"}, {queue: "premium-mail", key: "subscribed"}}

var directDemo = Demo{
	Name:       "direct",
	ChooseWhen: "each kind of message has its own queue, picked by an exact key",
	story:      "mail for ordinary and for subscribed users",
	exchange:   "mail", kind: amqp.ExchangeDirect,
	queues: []queue{{name: "basic-mail"}, {name: "premium-mail"}},
	acts: []act{{
		title:    "Plain RabbitMQ",
		intro:    "A direct exchange gives a message to the queues whose binding equals its routing key.",
		branches: mailBranches,
		messages: []message{
			{text: "welcome", routingKey: "ordinary", reaches: to("basic-mail")},
			{text: "early access", routingKey: "subscribed", reaches: to("premium-mail")},
			{text: "invoice", routingKey: "Subscribed"},
		},
		lesson: "The invoice's key has a capital S. It matched no binding, so the broker dropped it.",
	}, {
		title: "Throttled",
		intro: `The publisher sends to rabbit-qps, with the same routing keys, and names the exchange
in qps-exchange. Each plan has its own qps-key, and so its own line and limit.`,
		throttled: true,
		branches:  mailBranches,
		messages: []message{
			{text: "digest", count: 4, routingKey: "ordinary", key: "ordinary", headers: rate("1/s"), reaches: to("basic-mail")},
			{text: "briefing", count: 4, routingKey: "subscribed", key: "subscribed", headers: rate("5/s"), reaches: to("premium-mail")},
		},
		orders: []order{{"subscribers did not wait for the ordinary mail that was sent first", "briefing #4", "digest #4"}},
		lesson: "The bindings and the workers did not change.",
	}},
}

var eventBranches = []branch{
	{queue: "warehouse", key: "order.*"},
	{queue: "accounts", key: "payment.#"},
	{queue: "support", key: "#.failed"},
}

var topicDemo = Demo{
	Name:       "topic",
	ChooseWhen: "each consumer picks its events by a pattern, such as order.* or #.failed",
	story:      "order and payment events",
	exchange:   "events", kind: amqp.ExchangeTopic,
	queues: []queue{{name: "warehouse"}, {name: "accounts"}, {name: "support"}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `A routing key is words with dots between them. In a topic binding, * stands for
exactly one word, and # for any number of words, even none.`,
		branches: eventBranches,
		messages: []message{
			{text: "new order", routingKey: "order.placed", reaches: to("warehouse")},
			{text: "out of stock", routingKey: "order.failed", reaches: to("warehouse", "support")},
			{text: "paid", routingKey: "payment.card.settled", reaches: to("accounts")},
			{text: "declined", routingKey: "payment.card.failed", reaches: to("accounts", "support")},
			{text: "gift note", routingKey: "order.gift.added"},
		},
		lesson: "order.gift.added has two words after order, so order.* missed it. order.# would match.",
	}, {
		title: "Throttled",
		intro: `A card processor fails, and a storm of events follows. They are paced under one
qps-key, and orders under another. qps-exchange names the exchange that routes them.`,
		throttled: true,
		branches:  eventBranches,
		messages: []message{
			{text: "declined", count: 4, routingKey: "payment.card.failed", key: "payments", headers: rate("1/s"), reaches: to("accounts", "support")},
			{text: "new order", count: 2, routingKey: "order.placed", key: "orders", headers: rate("10/s"), reaches: to("warehouse")},
		},
		orders: []order{{"orders did not wait for the storm", "new order #2", "declined #4"}},
		lesson: "A message is paced before it is routed, so it counts once, however many queues get it.",
	}},
}

var fanoutDemo = Demo{
	Name:       "fanout",
	ChooseWhen: "every consumer needs its own copy of every message",
	story:      "a product launch, by push notification and by SMS",
	exchange:   "launch", kind: amqp.ExchangeFanout,
	queues: []queue{{name: "push"}, {name: "sms"}},
	acts: []act{{
		title:    "Plain RabbitMQ",
		intro:    "A fanout exchange copies each message to all that is bound to it, whatever the routing key.",
		branches: []branch{{queue: "push"}, {queue: "sms"}},
		messages: []message{{text: "launch", count: 4, reaches: to("push", "sms")}},
		lesson:   "Push can take them all at once. An SMS gateway that allows one a second cannot.",
	}, {
		title: "With SMS throttled",
		intro: `rabbit-qps's exchange is bound to the fanout in the sms queue's place. The routing key,
which the fanout ignores, names the queue that the paced copy goes to.`,
		branches: []branch{{queue: "push"}, {queue: "sms", throttled: true}},
		messages: []message{{text: "launch", count: 4, queue: "sms", key: "gateway", headers: rate("1/s"), reaches: to("push", "sms")}},
		lesson:   "One publish, two paces: only the copy that passes through rabbit-qps waits.",
	}},
}

var noticeBranches = []branch{
	{queue: "ann", match: amqp.Table{"x-match": "all", "type": "video", "on": "chess"}},
	{queue: "bob", match: amqp.Table{"x-match": "any", "type": "live", "on": "chess"}},
	{queue: "mods", match: amqp.Table{"x-match": "all", "type": "comment"}},
}

var headersDemo = Demo{
	Name:       "headers",
	ChooseWhen: "the route depends on several attributes, which do not fit in one key",
	story:      "video, live-stream and comment notifications",
	exchange:   "notices", kind: amqp.ExchangeHeaders,
	queues: []queue{{name: "ann"}, {name: "bob"}, {name: "mods"}},
	acts: []act{{
		title: "Plain RabbitMQ",
		intro: `A headers exchange ignores the routing key, and compares headers. A binding with
x-match=all needs every one of its values; with x-match=any, one is enough.`,
		branches: noticeBranches,
		messages: []message{
			{text: "chess video", headers: amqp.Table{"type": "video", "on": "chess"}, reaches: to("ann", "bob")},
			{text: "jazz stream", headers: amqp.Table{"type": "live", "on": "jazz"}, reaches: to("bob")},
			{text: "jazz comment", headers: amqp.Table{"type": "comment", "on": "jazz"}, reaches: to("mods")},
			{text: "jazz video", headers: amqp.Table{"type": "video", "on": "jazz"}},
		},
		lesson: "The jazz video has only one of the two values that ann needs, and neither of bob's.",
	}, {
		title: "Throttled",
		intro: `Comments pour in, and then a stream begins. rabbit-qps passes every header on, so the
exchange that qps-exchange names routes as before.`,
		throttled: true,
		branches:  noticeBranches,
		messages: []message{
			{text: "comment", count: 4, key: "chat", headers: amqp.Table{"type": "comment", "qps-rate": "1/s"}, reaches: to("mods")},
			{text: "stream", key: "live", headers: amqp.Table{"type": "live", "qps-rate": "1/s"}, reaches: to("bob")},
		},
		orders: []order{{"the stream's notice did not wait for the comments", "stream", "comment #4"}},
		lesson: "Routing headers and qps- headers share a message without disturbing each other.",
	}},
}
