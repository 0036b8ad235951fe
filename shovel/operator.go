package shovel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	defaultPeek = 10
	// peekPatience is how long a peek waits for messages to be loaded.
	peekPatience = 3 * time.Second
	// maxReplyBytes keeps a reply far below any broker's size limit.
	maxReplyBytes = 8 << 20
)

// operator is the owner's side of the commands in package admin.
type operator struct {
	replies *amqp.Channel
	// pending commands wait for the scheduler. Each reports whether it has answered.
	pending []func() bool
	// sent is a ring of the last released messages, of which next is the oldest.
	sent []admin.Message
	next int
}

// startOperator binds the commands. The queue goes with our connection, so
// that a command is returned at once when there is no owner.
func (o *owner) startOperator() (err error) {
	if o.operator.replies, err = o.channel(o.release); err != nil {
		return err
	}
	ch, err := o.channel(o.consume)
	if err != nil {
		return err
	}
	queue := o.names.Commands(o.instance)
	if _, err := ch.QueueDeclare(queue, false, true, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}); err != nil {
		return err
	}
	commands, err := ch.Consume(queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	o.start("reading commands", func() error {
		for d := range commands {
			// Publishing to the queue by name would get round the exchange's permissions.
			if d.Exchange == o.names.Admin && strings.HasPrefix(d.ReplyTo, "amq.rabbitmq.reply-to.") {
				o.post(func() { o.command(&d) })
			}
		}
		return errCancelled
	})
	return o.bindCommands()
}

func (o *owner) bindCommands() error {
	return o.prober.with(func(ch *amqp.Channel) error {
		for _, verb := range admin.Verbs {
			if err := ch.QueueBind(o.names.Commands(o.instance), string(verb), o.names.Admin, false, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func (o *owner) command(d *amqp.Delivery) {
	answer := func(reply admin.Reply) { o.tasks.Go(func() { o.answer(d, reply) }) }
	verb := admin.Verb(d.RoutingKey)
	var request admin.Request
	if err := json.Unmarshal(d.Body, &request); err != nil {
		answer(admin.Reply{Error: "the command is not readable: " + err.Error()})
		return
	}
	if err := request.Check(verb); err != nil {
		answer(admin.Reply{Error: err.Error()})
		return
	}
	name := string(request.Key)
	stored := func(reply admin.Reply) {
		o.log.Info("an operator's command was carried out", "command", verb, "key", name)
		o.afterState(func() { answer(reply) })
	}
	switch verb {
	case admin.VerbStatus:
		o.status(request, answer)
	case admin.VerbPeek:
		o.peek(request, answer)
	case admin.VerbPause:
		until := qps.Never
		if request.For > 0 {
			until = o.now.Add(request.For)
		}
		o.scheduler.Pause(name, until)
		stored(admin.Reply{})
	case admin.VerbResume:
		o.scheduler.Resume(name)
		stored(admin.Reply{})
	case admin.VerbLimit:
		// The request is checked, so only an empty rate fails, and that clears.
		interval, _ := header.ParseRate(request.Rate)
		o.scheduler.Override(name, header.Pace{Interval: interval, Burst: max(request.Burst, 1)})
		o.journal.replace = true
		stored(admin.Reply{})
	case admin.VerbPurge:
		purged := o.scheduler.Purge(name)
		o.purged.Add(uint64(purged))
		o.operator.pending = append(o.operator.pending, func() bool {
			if o.scheduler.Purging(name) {
				return false
			}
			stored(admin.Reply{Purged: purged})
			return true
		})
	}
}

func (o *owner) answer(d *amqp.Delivery, reply admin.Reply) {
	body, err := json.Marshal(reply)
	if err != nil || len(body) > maxReplyBytes {
		body, _ = json.Marshal(admin.Reply{Error: "the answer is too large: ask for fewer with --limit"})
	}
	_ = o.operator.replies.Publish("", d.ReplyTo, false, false, amqp.Publishing{ContentType: "application/json", CorrelationId: d.CorrelationId, Body: body})
}

// answerPending reports whether the loop should come back to them soon.
func (o *owner) answerPending() bool {
	some := len(o.operator.pending) > 0
	o.operator.pending = slices.DeleteFunc(o.operator.pending, func(try func() bool) bool { return try() })
	return some
}

func (o *owner) peek(request admin.Request, answer func(admin.Reply)) {
	most := cmp.Or(request.Limit, defaultPeek)
	if request.Sent {
		answer(o.operator.lastSent(o.cfg.KeepSent, request.Key, most))
		return
	}
	deadline := o.now.Add(peekPatience)
	o.operator.pending = append(o.operator.pending, func() bool {
		messages, whole := o.scheduler.Peek(string(request.Key), most)
		if !whole && o.now < deadline {
			return false
		}
		var reply admin.Reply
		if r := o.scheduler.Report(string(request.Key)); len(messages) == 0 && r.Overflowed > 0 {
			reply.Error = fmt.Sprintf("its %d messages are in an overflow queue, which many keys share, and cannot be shown", r.Overflowed)
		}
		for _, m := range messages {
			p := parcelOf(m)
			reply.Messages = append(reply.Messages, o.describeMessage(m.Key, p.destinations()[0], p.content, m.Joined))
		}
		answer(reply)
		return true
	})
}

func (o *owner) describeMessage(key string, to header.Route, content amqp.Publishing, at qps.Time) admin.Message {
	m := admin.Describe(content)
	m.Key, m.Exchange, m.Destination, m.At = admin.Text(key), admin.Text(to.Exchange), admin.Text(to.RoutingKey), o.clock.show(at)
	return m
}

func (op *operator) remember(o *owner, key string, out *publish) {
	if o.cfg.KeepSent == 0 {
		return
	}
	m := o.describeMessage(key, out.to, out.content, o.now)
	if len(op.sent) < o.cfg.KeepSent {
		op.sent = append(op.sent, m)
		return
	}
	op.sent[op.next] = m
	op.next = (op.next + 1) % len(op.sent)
}

// lastSent gives the latest releases, oldest first.
func (op *operator) lastSent(kept int, key admin.Text, most int) admin.Reply {
	if kept == 0 {
		return admin.Reply{Error: "the owner keeps no released messages: start it with --keep-sent N"}
	}
	var reply admin.Reply
	for i := len(op.sent) - 1; i >= 0 && len(reply.Messages) < most; i-- {
		if m := op.sent[(op.next+i)%len(op.sent)]; key == "" || m.Key == key {
			reply.Messages = append(reply.Messages, m)
		}
	}
	slices.Reverse(reply.Messages)
	return reply
}
