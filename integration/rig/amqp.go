package rig

import (
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// Connect opens a connection, which is closed when the test ends.
func (r *Rig) Connect(as Endpoints) *amqp.Connection {
	r.t.Helper()
	conn, err := amqp.DialConfig(as.AMQP, amqp.Config{Dial: dialCoalescing})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { hangUp(conn) })
	return conn
}

// hangUp has a deadline because Close hangs on a connection that the broker has blocked.
func hangUp(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }

// Channel opens a channel on a connection of its own.
func (r *Rig) Channel() *amqp.Channel {
	r.t.Helper()
	return r.channelOn(r.Connect(r.Endpoints))
}

func (r *Rig) channelOn(conn *amqp.Connection) *amqp.Channel {
	r.t.Helper()
	ch, err := conn.Channel()
	require.NoError(r.t, err)
	return ch
}

// Ready is the number of messages in a queue now, without unacknowledged ones.
func (r *Rig) Ready(queue string) int {
	r.t.Helper()
	conn := r.Connect(r.Endpoints)
	defer hangUp(conn)
	q, err := r.channelOn(conn).QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(r.t, err)
	return q.Messages
}

// Publisher publishes with confirms. It is for one goroutine.
type Publisher struct {
	// Exchange and RoutingKey are where Publish sends: at first, through the limiter to Destination.
	Exchange, RoutingKey string

	t           T
	ch          *amqp.Channel
	unconfirmed []*amqp.DeferredConfirmation
}

// Publisher opens a publisher on a connection of its own.
func (r *Rig) Publisher() *Publisher {
	r.t.Helper()
	return r.PublisherAs(r.Endpoints)
}

// PublisherAs is Publisher for another user or node.
func (r *Rig) PublisherAs(as Endpoints) *Publisher {
	r.t.Helper()
	ch := r.channelOn(r.Connect(as))
	require.NoError(r.t, ch.Confirm(false))
	return &Publisher{Exchange: Exchange, RoutingKey: Destination, t: r.t, ch: ch}
}

// Publish sends a message without waiting for its confirmation.
func (p *Publisher) Publish(msg amqp.Publishing) { p.PublishTo(p.RoutingKey, msg) }

// PublishTo is Publish with another routing key.
func (p *Publisher) PublishTo(routingKey string, msg amqp.Publishing) {
	confirmation, err := p.ch.PublishWithDeferredConfirm(p.Exchange, routingKey, false, false, msg)
	if err != nil { // not require.NoError, whose call to Helper is slow enough to show in benchmarks
		require.FailNow(p.t, "cannot publish", err.Error())
	}
	for len(p.unconfirmed) > 0 && p.unconfirmed[0].Acked() {
		p.unconfirmed = p.unconfirmed[1:]
	}
	p.unconfirmed = append(p.unconfirmed, confirmation)
}

// Text publishes a body with headers.
func (p *Publisher) Text(body string, headers amqp.Table) {
	p.Publish(amqp.Publishing{Body: []byte(body), Headers: headers})
}

// Flush waits for the broker to confirm all that was sent.
func (p *Publisher) Flush() {
	p.t.Helper()
	for _, confirmation := range p.unconfirmed {
		if !confirmation.Wait() {
			require.FailNow(p.t, "the broker did not confirm a message")
		}
	}
	p.unconfirmed = nil
}

// collector gathers what a consumer receives.
type collector[Item any] struct {
	t     T
	mu    sync.Mutex
	items []Item
}

func (c *collector[Item]) consume(r *Rig, queue string, add func([]Item, amqp.Delivery) []Item) {
	r.t.Helper()
	deliveries, err := r.Channel().Consume(queue, "", true, false, false, false, nil)
	require.NoError(r.t, err)
	go func() {
		for d := range deliveries {
			c.mu.Lock()
			c.items = add(c.items, d)
			c.mu.Unlock()
		}
	}()
}

// Count is the number of arrivals so far, duplicates included.
func (c *collector[Item]) Count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.items)
}

// await returns the arrivals once there are n, or when the time is up.
func (c *collector[Item]) await(n int, within time.Duration) []Item {
	poll(within, 5*time.Millisecond, func() bool { return c.Count() >= n })
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.items)
}

// afterglow is how long to watch for a message too many.
const afterglow = 500 * time.Millisecond

// Message is a whole delivery, and when it came.
type Message struct {
	amqp.Delivery
	At time.Time
}

// Messages are in the order of arrival.
type Messages []Message

// Bodies are the messages' bodies as text.
func (ms Messages) Bodies() (bodies []string) {
	for _, m := range ms {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// Inbox consumes a queue and keeps its messages whole.
type Inbox struct {
	collector[Message]
	queue string
}

// Inbox starts consuming a queue, such as Destination or DeadQueue.
func (r *Rig) Inbox(queue string) *Inbox {
	r.t.Helper()
	in := &Inbox{collector[Message]{t: r.t}, queue}
	in.consume(r, queue, func(ms []Message, d amqp.Delivery) []Message { return append(ms, Message{d, time.Now()}) })
	return in
}

// All is the messages so far.
func (in *Inbox) All() Messages { return in.await(0, 0) }

// Await returns all messages so far, once there are at least n.
func (in *Inbox) Await(n int) Messages {
	in.t.Helper()
	got := Messages(in.await(n, Patience))
	require.GreaterOrEqual(in.t, len(got), n, "messages in %s: %.40q", in.queue, got.Bodies())
	return got
}

// Expect returns all messages so far, once there are n, and requires that no more follow at once.
func (in *Inbox) Expect(n int) Messages {
	in.t.Helper()
	in.Await(n)
	got := Messages(in.await(n+1, afterglow))
	require.Equal(in.t, n, len(got), "messages in %s: %.40q", in.queue, got.Bodies())
	return got
}
