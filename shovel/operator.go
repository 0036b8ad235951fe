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
	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
)

const (
	defaultPeek = 10
	// commandPatience is how long a command waits for pages to be read.
	commandPatience = 10 * time.Second
	// A reply goes in parts that are far below any broker's size limit.
	replyPartBytes, maxReplyBytes = 32 << 10, 8 << 20
)

// command is an operator's, from its arrival until it is answered.
type command struct {
	verb                 admin.Verb
	request              admin.Request
	replyTo, correlation string
	deadline             qps.Time
	peek                 *backlog.Peek
	// reply is nil until it has been carried out. It is sent once any changes are stored.
	reply   *admin.Reply
	changes bool
	version state.Version
}

// operator is the owner's side of the commands in package admin.
type operator struct {
	service *Service
	lease   *session.Lease
	backlog *backlog.Backlog
	journal *state.Journal
	upkeep  *upkeep
	sent    *sentMessages
	pending []*command
	// dead and unread are the lengths of the dead queue and of ingress.
	dead, unread int
}

// listenForCommands declares their queue. It goes with our connection, so that a
// command is returned at once when there is no owner.
func listenForCommands(l *session.Lease, post func(event)) error {
	queue := l.Names.Commands(l.ID)
	if err := l.Prober.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, false, true, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	}); err != nil {
		return err
	}
	deliveries, err := l.Inbox.Consume(queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	l.Start("reading commands", func() error {
		for d := range deliveries {
			// Publishing to the queue by name would get round the exchange's permissions.
			if d.Exchange != l.Names.Admin || !strings.HasPrefix(d.ReplyTo, "amq.rabbitmq.reply-to.") {
				continue
			}
			c := &command{verb: admin.Verb(d.RoutingKey), replyTo: d.ReplyTo, correlation: d.CorrelationId}
			if err := json.Unmarshal(d.Body, &c.request); err != nil {
				c.reply = &admin.Reply{Error: "the command is not readable: " + err.Error()}
			} else if err := c.request.Check(c.verb); err != nil {
				c.reply = &admin.Reply{Error: err.Error()}
			}
			post(c)
		}
		return session.ErrCancelled
	})
	return nil
}

func bindCommands(l *session.Lease) error {
	return l.Prober.With(func(ch *amqp.Channel) error {
		for _, verb := range admin.Verbs {
			if err := ch.QueueBind(l.Names.Commands(l.ID), string(verb), l.Names.Admin, false, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func (op *operator) take(c *command, now qps.Time) {
	c.deadline, op.pending = now.Add(commandPatience), append(op.pending, c)
}

func (op *operator) idle() bool { return len(op.pending) == 0 }

// carryOut does what it can of the pending commands. complete is true once every waiting message is counted.
func (op *operator) carryOut(now qps.Time, complete bool) {
	for _, c := range op.pending {
		if c.reply != nil {
			continue
		}
		request, name := c.request, string(c.request.Key)
		overdue := now >= c.deadline || op.backlog.Stopping()
		switch {
		case c.verb == admin.VerbPause && request.For > 0:
			op.steer(c, qps.Pause(now.Add(request.For)), now)
		case c.verb == admin.VerbPause:
			op.steer(c, qps.Pause(qps.Never), now)
		case c.verb == admin.VerbResume:
			op.steer(c, qps.Resume(), now)
		case c.verb == admin.VerbLimit && request.Rate == "":
			op.steer(c, qps.Override(header.Pace{}), now)
		case c.verb == admin.VerbLimit:
			// The request has been checked.
			interval, _ := header.ParseRate(request.Rate)
			op.steer(c, qps.Override(header.Pace{Interval: interval, Burst: max(request.Burst, 1)}), now)
		case request.Sent:
			c.reply = new(op.sent.last(request.Key, cmp.Or(request.Limit, defaultPeek)))
		case c.verb == admin.VerbStatus && (complete || overdue):
			c.reply = &admin.Reply{Status: op.status(request, now)}
		case !complete && overdue:
			c.reply = &admin.Reply{Error: "nothing was done: the owner has not yet read all that waits, so try again"}
		case !complete:
		case c.verb == admin.VerbPurge:
			op.purge(c, name)
		case c.peek == nil:
			c.peek = op.backlog.Peek(name, cmp.Or(request.Limit, defaultPeek), admin.MaxBodyShown)
		}
		if c.peek != nil && (c.peek.Whole() || overdue) {
			op.endPeek(c)
		}
	}
}

func (op *operator) steer(c *command, change qps.Command, now qps.Time) {
	name := string(c.request.Key)
	changed := op.backlog.Steer(name, change)
	c.reply, c.changes = &admin.Reply{Unchanged: !changed}, true
	if changed {
		op.lease.Log.Info("an operator's command was carried out", "command", c.verb, "key", name)
	}
	if c.verb != admin.VerbPause {
		c.reply.Notes = stillStops(op.backlog.Report(name), c, now)
	}
}

// stillStops says why a resume or an override may seem to have no effect.
func stillStops(r backlog.Report, c *command, now qps.Time) (notes []string) {
	if c.reply.Unchanged && c.verb == admin.VerbResume {
		notes = append(notes, "no key, lock or shared limit of that name was paused or held")
	}
	other := admin.Text(r.WaitsOnName).Shown()
	switch {
	case r.PausedUntil > now:
		return append(notes, "it is still paused, until it is resumed")
	case r.HeldUntil > now:
		return append(notes, "it is still under a worker's hold, which resume ends")
	case r.WaitsOnName == "":
	case r.WaitsOn == qps.WaitsOnPause || r.WaitsOn == qps.WaitsOnHold:
		return append(notes, fmt.Sprintf("its messages still wait on the %s of %s", r.WaitsOn, other))
	default:
		return append(notes, fmt.Sprintf("its messages still wait on the %s %s", r.WaitsOn, other))
	}
	return notes
}

func (op *operator) purge(c *command, name string) {
	purged := op.backlog.Purge(name)
	op.service.counters.purged.Add(uint64(purged))
	op.lease.Log.Info("an operator's command was carried out", "command", c.verb, "key", name, "purged", purged)
	c.reply, c.changes = &admin.Reply{Purged: purged}, true
	if purged == 0 && op.backlog.Report(name).Common {
		c.reply.Notes = []string{"that is the name of a lock or shared limit, whose keys keep their messages: purge each by its own name"}
	}
}

func (op *operator) endPeek(c *command) {
	c.reply = &admin.Reply{}
	if !c.peek.Whole() {
		c.reply.Notes = []string{"some messages could not be read in time, and are left out"}
	}
	for _, g := range op.backlog.EndPeek(c.peek) {
		m := message.Open(&g.Entry)
		shown := describe(op.lease.Clock, g.Key, m.Destinations()[0], m.Content, g.Joined)
		shown.Size = g.Size
		c.reply.Messages = append(c.reply.Messages, shown)
	}
	c.peek = nil
}

// answer sends the replies that are ready, and reports whether any command is left.
// The backlog's changes must have been appended to the journal.
func (op *operator) answer() bool {
	op.pending = slices.DeleteFunc(op.pending, func(c *command) bool {
		if c.changes {
			c.changes, c.version = false, op.journal.Await()
		}
		if c.reply == nil || !op.journal.Stored(c.version) {
			return false
		}
		c.send(op.lease.Outbox)
		return true
	})
	return len(op.pending) > 0
}

func (c *command) send(ch *amqp.Channel) {
	body, err := json.Marshal(c.reply)
	if err != nil || len(body) > maxReplyBytes {
		body, _ = json.Marshal(admin.Reply{Error: "the answer is too large: ask for fewer with --limit"})
	}
	for part := range slices.Chunk(body, replyPartBytes) {
		p := amqp.Publishing{ContentType: "application/json", CorrelationId: c.correlation, Body: part}
		if body = body[len(part):]; len(body) > 0 {
			p.Type = admin.PartType
		}
		// A failure closes the channel, which ends the session.
		_ = ch.Publish("", c.replyTo, false, false, p)
	}
}
