package rig

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Feed is one publisher's part of a Load. It keeps a number of persistent messages on their way.
type Feed struct {
	// Keys are used in turn, and numbered from First.
	First, Keys int
	Headers     amqp.Table
	// Window is how many messages it keeps on their way, and Step the most that it sends in one FeedTick.
	Window, Step int
	// Waves makes it wait for the whole window to arrive before it sends the next.
	Waves bool
	// Direct sends straight to Destination, round the sidecar.
	Direct bool

	sent    int
	filling bool
	// owed are the messages that were or may yet be confirmed, and have not arrived.
	owed map[messageID]bool
}

// FeedTick is how often a feed tops up its window.
const FeedTick = 20 * time.Millisecond

// Has reports whether an arrival is of one of the feed's keys.
func (f *Feed) Has(a Arrival) bool { return f.First <= a.Key && a.Key < f.First+f.Keys }

type messageID struct{ key, seq int }

// Load is publishers and a consumer that, unlike Source and Sink, outlive the broker and its nodes.
// A message that the broker did not confirm is not sent again, so every duplicate is the sidecar's.
type Load struct {
	t     T
	nodes []Endpoints
	ctx   context.Context
	tasks sync.WaitGroup

	mu       sync.Mutex
	feeds    []*Feed
	seen     map[messageID]bool
	arrivals Arrivals
	late     Arrivals
}

// Load starts consuming Destination, through the first of the nodes that is up; by default the rig's own.
func (r *Rig) Load(nodes ...Endpoints) *Load {
	ctx, cancel := context.WithCancel(context.Background())
	l := &Load{t: r.t, nodes: nodes, ctx: ctx, seen: map[messageID]bool{}}
	if len(nodes) == 0 {
		l.nodes = []Endpoints{r.Endpoints}
	}
	r.t.Cleanup(func() {
		cancel()
		l.tasks.Wait()
	})
	l.keepConnected(l.consume)
	return l
}

// Add starts a feed, on a connection of its own.
func (l *Load) Add(f *Feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.owed = map[messageID]bool{}
	l.feeds = append(l.feeds, f)
	l.keepConnected(func(ch *amqp.Channel) { l.publish(ch, f) })
}

func (l *Load) keepConnected(use func(*amqp.Channel)) {
	l.tasks.Go(func() {
		for try := 0; l.ctx.Err() == nil; try++ {
			if conn, err := amqp.Dial(l.nodes[try%len(l.nodes)].AMQP); err == nil {
				disarm := context.AfterFunc(l.ctx, func() { hangUp(conn) })
				if ch, err := conn.Channel(); err == nil {
					use(ch)
				}
				disarm()
				hangUp(conn)
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
}

func (l *Load) publish(ch *amqp.Channel, f *Feed) {
	if ch.Confirm(false) != nil {
		return
	}
	exchange := Exchange
	if f.Direct {
		exchange = ""
	}
	for ; !ch.IsClosed(); time.Sleep(FeedTick) {
		ids := l.nextStep(f)
		confirmations := make([]*amqp.DeferredConfirmation, len(ids))
		for i, id := range ids {
			msg := amqp.Publishing{Headers: amqp.Table{"qps-key": Key(id.key)}, DeliveryMode: amqp.Persistent, Body: Stamp(id.key, id.seq, 256)}
			maps.Copy(msg.Headers, f.Headers)
			confirmations[i], _ = ch.PublishWithDeferredConfirm(exchange, Destination, false, false, msg)
		}
		for i, confirmation := range confirmations {
			if confirmation == nil || !confirmation.Wait() {
				l.mu.Lock()
				delete(f.owed, ids[i])
				l.mu.Unlock()
			}
		}
	}
}

func (l *Load) nextStep(f *Feed) (ids []messageID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.filling = f.filling || !f.Waves || len(f.owed) == 0
	for ; f.filling && len(ids) < f.Step && len(f.owed) < f.Window; f.sent++ {
		id := messageID{f.First + f.sent%f.Keys, f.sent / f.Keys}
		f.owed[id], ids = true, append(ids, id)
	}
	f.filling = f.filling && len(f.owed) < f.Window
	return ids
}

func (l *Load) consume(ch *amqp.Channel) {
	deliveries, err := ch.Consume(Destination, "", false, false, false, false, nil)
	if err != nil {
		return
	}
	for d := range deliveries {
		l.record(readStamp(d.Body), d.Redelivered)
		_ = d.Ack(false)
	}
}

func (l *Load) record(a Arrival, redelivered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := messageID{a.Key, a.Seq}
	switch {
	case redelivered && l.seen[id]:
		return // our own acknowledgement was lost
	case redelivered:
		l.late = append(l.late, a)
	}
	l.seen[id], l.arrivals = true, append(l.arrivals, a)
	for _, f := range l.feeds {
		delete(f.owed, id)
	}
}

// Arrivals are all so far.
func (l *Load) Arrivals() Arrivals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.arrivals)
}

// Prompt is Arrivals without those that the destination had to deliver again, whose times say nothing of their release.
func (l *Load) Prompt() Arrivals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.arrivals.Where(func(a Arrival) bool { return !slices.Contains(l.late, a) })
}

// Latest is the feed's last arrival, or the zero Arrival.
func (l *Load) Latest(f *Feed) Arrival {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range slices.Backward(l.arrivals) {
		if f.Has(a) {
			return a
		}
	}
	return Arrival{}
}

// Owed counts the feed's messages that have yet to arrive.
func (l *Load) Owed(f *Feed) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(f.owed)
}

// Resize changes a feed's window; 0 stops it.
func (l *Load) Resize(f *Feed, window int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.Window = window
}

// WriteOff stops expecting what the feed has sent so far, after a test has destroyed it.
func (l *Load) WriteOff(f *Feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(f.owed)
}

// Drain stops the feeds, and returns the arrivals a moment after the last confirmed message. Any that is lost fails the test.
func (l *Load) Drain() Arrivals {
	l.t.Helper()
	owed := func() (n int) {
		for _, f := range l.feeds {
			n += l.Owed(f)
		}
		return n
	}
	for _, f := range l.feeds {
		l.Resize(f, 0)
	}
	for before := owed(); before > 0 && poll(Patience, FeedTick, func() bool { return owed() < before }); {
		before = owed()
	}
	time.Sleep(afterglow)
	l.mu.Lock()
	for _, f := range l.feeds {
		if lost := slices.Collect(maps.Keys(f.owed)); len(lost) > 0 {
			l.t.Errorf("%d confirmed messages never arrived, among them %+v", len(lost), lost[:min(len(lost), 10)])
		}
	}
	l.mu.Unlock()
	return l.Arrivals()
}
