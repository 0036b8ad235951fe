package shovel

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/shovel/audit"
	"github.com/rabbit-qps/rabbit-qps/shovel/consume"
	"github.com/rabbit-qps/rabbit-qps/shovel/mailbox"
	"github.com/rabbit-qps/rabbit-qps/shovel/message"
	"github.com/rabbit-qps/rabbit-qps/shovel/migrate"
	"github.com/rabbit-qps/rabbit-qps/shovel/publish"
	"github.com/rabbit-qps/rabbit-qps/shovel/session"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
	"github.com/rabbit-qps/rabbit-qps/shovel/store"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	// apiPatience is how long a takeover waits for the management API, if the stored state says enough without it.
	apiPatience = 700 * time.Millisecond
	// lingerTime is how long the last owner's ingress connection may outlast its lease. What it has not
	// acknowledged is older than the rest, so reading waits for the broker to take that back.
	lingerTime = 15 * time.Second
)

// takeOver rebuilds everything from the broker.
func (s *Service) takeOver(stop context.Context, lease *session.Lease) (*owner, error) {
	ctx, cancel := lease.Until(stop)
	defer cancel()
	// A request has no other way to be cut short.
	defer context.AfterFunc(stop, lease.Control.Abort)()
	o := &owner{
		lease: lease, service: s, events: mailbox.New[event](), arrivals: mailbox.New[arrival](),
		opens: lease.WonAt.Add(session.LeaseTime + qps.Settling), now: lease.Clock.Now(),
	}
	o.backlog = backlog.New(s.tuning, func(e *backlog.Entry) backlog.Content { return message.Open(e) }, o.now, o.opens)
	found, err := o.openState()
	if err != nil {
		return nil, err
	}
	version, _ := lease.Control.Properties["version"].(string)
	o.audit = audit.New(lease.API, audit.Installation{
		Names: lease.Names, Vhost: lease.Config.Vhost(), QueueType: lease.QueueType, Survey: lease.Survey, BrokerVersion: version,
	}, lease.Problems, lease.Log)
	listing, err := o.inspectVhost(ctx, found.Trusted && !found.Importing && !migrate.Needed(lease.Listing))
	if err != nil {
		return nil, err
	}
	if err := o.openStore(found, listing); err != nil {
		return nil, err
	}

	o.releases, o.parks = o.startPublisher(lease.Release), o.startPublisher(lease.Park)
	o.deadLetters = &deadLetters{session: lease.Session, publisher: o.parks, count: &s.counters.deadLettered}
	o.deliverer = newDeliverer(lease.Session, o.releases, o.deadLetters, o.backlog, &s.counters)
	o.upkeep = startUpkeep(lease, s.rules.Load(), listing.Namespaces, o.events.Put)
	o.operator = &operator{service: s, lease: lease, backlog: o.backlog, journal: o.journal, upkeep: o.upkeep, sent: &o.deliverer.sent}
	reader := message.NewReader(lease.Session, o.upkeep.rules)
	if err := o.startHolds(reader); err != nil {
		return nil, err
	}
	if err := o.startIngress(ctx, reader, listing, found); err != nil {
		return nil, err
	}
	// Releases do not depend on commands, and upkeep tries again.
	_ = o.upkeep.takeCommands(o.events.Put)
	return o, nil
}

func (o *owner) moment() state.Moment {
	return state.Moment{Steady: o.now, Wall: o.now.Add(o.lease.Clock.Step())}
}

// openState gives the backlog what earlier owners stored.
func (o *owner) openState() (found state.Found, err error) {
	l := o.lease
	ch, err := l.Control.Channel()
	if err != nil {
		return found, err
	}
	bodies, err := state.ReadAll(ch, l.Names.State)
	if err != nil {
		return found, err
	}
	if o.journal, found, err = state.Open(o.backlog, bodies, o.moment(), o.service.tuning.PageBytes/2); err != nil {
		return found, wire.AsPermanent(fmt.Errorf("%w: run that release, or purge %s to forget all debts, pauses and overrides", err, l.Names.State))
	}
	if found.Unreadable > 0 {
		l.Log.Warn("ignoring messages that are not rabbit-qps's state", "queue", l.Names.State, "count", found.Unreadable)
	}
	return found, nil
}

// inspectVhost asks the management API about policies and queues. If it is optional, it may find nothing.
func (o *owner) inspectVhost(ctx context.Context, optional bool) (mgmt.Listing, error) {
	l, asking := o.lease, ctx
	if optional {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, apiPatience)
		defer cancel()
	}
	listing, err := l.API.List(asking)
	o.audit.Check(asking)
	l.Go(func() { o.audit.Run(l.Open) })
	switch {
	case err == nil:
		return migrate.DisplaceOriginal(ctx, l.Session, listing)
	case optional && !wire.Permanent(err):
		return mgmt.Listing{Namespaces: l.Listing.Namespaces}, ctx.Err()
	}
	return listing, err
}

func (o *owner) openStore(found state.Found, listing mgmt.Listing) (err error) {
	o.store, err = store.New(o.lease.Session, func(l store.Loaded) { o.events.Put(loaded(l)) }, func(r *backlog.Read) { o.events.Put(acked{r}) })
	if err != nil {
		return err
	}
	o.lease.Start("reading waiting messages", o.store.Run)
	found.KeyQueues = o.store.FindKeyQueues(found.KeyQueues, listing.KeyQueues, found.Trusted)
	for _, q := range found.KeyQueues {
		if q.Unreachable {
			o.lease.Log.Warn("a key waits for its queue, which does not answer: check that its nodes are up", "queue", o.lease.Names.Queue(q.Queue))
			o.lease.Go(func() {
				if o.store.AwaitReach(q.Queue) {
					o.lease.Fail(fmt.Errorf("%w: a key's queue answers again", errRestart))
				}
			})
		}
	}
	o.backlog.Recover(found.Summary, found.Trusted)
	return nil
}

func (o *owner) startPublisher(conn *wire.Conn) *publisher {
	p := publish.New(conn, o.lease.Held, func(messages []*outgoing) { o.events.Put(answered(messages)) })
	o.lease.Start("publishing", func() error { return p.Run(o.lease.Open) })
	return p
}

func (o *owner) openSource(which source, conn *wire.Conn, window *consume.Window) (*consume.Channel, error) {
	ch, err := o.lease.Channel(conn)
	o.sources[which] = consume.New(ch, window)
	return o.sources[which], err
}

// startIngress reads publishers' messages and replayed ones. They have a connection
// of their own, so that not reading it when memory is short holds up nothing else.
func (o *owner) startIngress(ctx context.Context, reader *message.Reader, listing mgmt.Listing, found state.Found) (err error) {
	l, window := o.lease, consume.NewWindow()
	if o.ingress, err = l.Dial(ctx, "ingress"); err != nil {
		return err
	}
	o.ingress.NeverPublish()
	ingress, ingressErr := o.openSource(fromIngress, o.ingress, window)
	replay, replayErr := o.openSource(fromReplay, o.ingress, window)
	if err := errors.Join(ingressErr, replayErr); err != nil {
		return err
	}
	o.ingress.Throttle(func() { window.Await(l.Open) })
	arrive := func(from source, m *message.Message, tag uint64) {
		o.arrivals.Put(arrival{m, backlog.Receipt{Source: int(from), Tag: tag}})
	}
	// A record of this format keeps an earlier release from taking over half way.
	o.importing = migrate.Needed(listing)
	o.journal.Append(backlog.State{}, o.importing)
	l.Start("reading "+l.Names.Ingress, func() error {
		awaitLastOwner(l.Session, migrate.Needed(listing))
		l.Start("reading "+l.Names.Replay, func() error {
			return replay.Stream(l.Names.Replay, func(d *amqp.Delivery) { arrive(fromReplay, reader.Replayed(d), d.DeliveryTag) })
		})
		if migrate.Needed(listing) {
			take := func(m *message.Message, tag uint64) { arrive(fromIngress, m, tag) }
			if err := (migrate.Import{Session: l, Reader: reader, Channel: ingress, PurgedAt: found.PurgedAt, Take: take}).Run(listing); err != nil {
				return err
			}
			o.events.Put(imported{})
		}
		return ingress.Stream(l.Names.Ingress, func(d *amqp.Delivery) { arrive(fromIngress, reader.Published(d), d.DeliveryTag) })
	})
	return nil
}

// awaitLastOwner waits for the end of its ingress connection, which reads the replay queue even while it imports.
func awaitLastOwner(s *session.Session, withoutEnd bool) {
	isRead := func(queue string) bool {
		q, _ := s.Prober.Inspect(queue)
		return q.Consumers > 0
	}
	// A quorum queue goes on counting the consumers of a dead node, but has taken back what they held.
	nodeIsDown := func() bool {
		ctx, cancel := context.WithTimeout(s.Open, apiPatience)
		defer cancel()
		return s.Quorum() && s.API.ReplicaIsDown(ctx, s.Names.Ingress)
	}
	retry, deadline := session.NewRetry(s.Log), time.Now().Add(lingerTime)
	for (isRead(s.Names.Replay) || isRead(s.Names.Ingress)) && (withoutEnd || time.Now().Before(deadline)) && !nodeIsDown() {
		if !retry.After(s.Open, "waiting to read "+s.Names.Ingress, errStillRead) {
			return
		}
	}
}

var errStillRead = errors.New("it has another consumer, such as the last owner")
