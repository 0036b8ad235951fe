package shovel

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	leaseTime = time.Second
	pingEvery = 200 * time.Millisecond
	// leaseLost is how long an owner goes without a lease before it starts again.
	leaseLost = 15 * time.Second
)

var (
	errLeaseLost   = errors.New("the owner's pings no longer come back")
	errLeaseLapsed = errors.New("the lease lapsed for long enough that another instance may have been the owner")
)

// lease is the right to release. AMQP never tells a single active consumer that
// it is the active one, so every instance pings the queue, and holds the lease
// for leaseTime from sending a ping that came back to itself.
type lease struct {
	*session
	instance string
	// won is closed at the first such ping, which arrived at wonAt.
	won   chan struct{}
	wonAt qps.Time
	ends  atomic.Int64
	// renewed has a signal after a lapse.
	renewed chan struct{}
}

func (c *session) seekLease() (*lease, error) {
	l := &lease{session: c, instance: rand.Text(), won: make(chan struct{}), renewed: make(chan struct{}, 1)}
	in, err := c.channel(c.consume)
	if err != nil {
		return nil, err
	}
	pings, err := in.Consume(c.names.Owner, "", true, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	out, err := c.channel(c.release)
	if err != nil {
		return nil, err
	}
	c.start("reading "+c.names.Owner, func() error { return l.listen(pings) })
	c.start("keeping the lease", func() error { return l.ping(out) })
	return l, nil
}

func (l *lease) ping(ch *amqp.Channel) error {
	excused := l.clock.now()
	for {
		now := l.clock.now()
		if l.blocked.Load() {
			excused = now
		}
		if ends := qps.Time(l.ends.Load()); ends != 0 && now > max(ends, excused).Add(leaseLost) {
			return errLeaseLost
		}
		ping := amqp.Publishing{AppId: l.instance, MessageId: strconv.FormatInt(int64(now), 10)}
		if err := ch.Publish("", l.names.Owner, false, false, ping); err != nil {
			return err
		}
		if !sleep(l.ctx, pingEvery) {
			return nil
		}
	}
}

func (l *lease) listen(pings <-chan amqp.Delivery) error {
	defer l.ends.Store(0)
	for ping := range pings {
		sent, err := strconv.ParseInt(ping.MessageId, 10, 64)
		if ping.AppId != l.instance || err != nil {
			continue
		}
		now, ended := l.clock.now(), qps.Time(l.ends.Load())
		// Only a quorum queue can pass the role on and back while we stay connected.
		if l.quorum() && ended != 0 && now > ended.Add(qps.Settling) {
			return errLeaseLapsed
		}
		ends := qps.Time(sent).Add(leaseTime)
		if ends <= now {
			continue
		}
		l.ends.Store(int64(max(ends, ended)))
		if ended == 0 {
			l.wonAt = now
			close(l.won)
		}
		if ended <= now {
			select {
			case l.renewed <- struct{}{}:
			default:
			}
		}
	}
	return errCancelled
}

func (l *lease) held(now qps.Time) bool { return now < qps.Time(l.ends.Load()) }

// await returns once the lease is won and the last owner's must have run out.
func (l *lease) await(stop context.Context) error {
	ctx, cancel := l.until(stop)
	defer cancel()
	select {
	case <-l.won:
		sleep(ctx, l.wonAt.Add(leaseTime).Sub(l.clock.now()))
	case <-ctx.Done():
	}
	return l.cause(ctx.Err())
}
