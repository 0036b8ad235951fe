package session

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
	// LeaseTime is how long a ping that comes back allows releases for.
	LeaseTime = time.Second
	pingEvery = 200 * time.Millisecond
	// leaseLost is how long an owner goes without a lease before it starts again.
	leaseLost = 15 * time.Second
)

var (
	errLeaseLost   = errors.New("the owner's pings no longer come back")
	errLeaseLapsed = errors.New("the lease lapsed for long enough that another instance may have been the owner")
)

// Lease is the right to release. AMQP never tells a single active consumer that
// it is the active one, so every instance pings the queue, and holds the lease
// for LeaseTime from sending a ping that came back to itself.
type Lease struct {
	*Session
	// ID names this instance for the length of the session.
	ID string
	// Inbox is the channel that reads pings, and Outbox sends them. Others may use both, without acknowledgements or confirms.
	Inbox, Outbox *amqp.Channel
	// won is closed at the first such ping, which arrived at WonAt.
	won   chan struct{}
	WonAt qps.Time
	ends  atomic.Int64
	// excused is when the broker last had an alarm, which keeps every instance from being the owner.
	excused atomic.Int64
	// Renewed has a signal after a lapse.
	Renewed chan struct{}
}

// SeekLease makes the instance a standby.
func (s *Session) SeekLease() (*Lease, error) {
	l := &Lease{Session: s, ID: rand.Text(), won: make(chan struct{}), Renewed: make(chan struct{}, 1)}
	in, err := s.Channel(s.Control)
	if err != nil {
		return nil, err
	}
	pings, err := in.Consume(s.Names.Owner, "", true, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	out, err := s.Channel(s.Release)
	if err != nil {
		return nil, err
	}
	l.Inbox, l.Outbox = in, out
	s.Start("reading "+s.Names.Owner, func() error { return l.listen(pings) })
	s.Start("keeping the lease", func() error { return l.ping(out) })
	return l, nil
}

func (l *Lease) ping(ch *amqp.Channel) error {
	for {
		now := l.Clock.Now()
		if l.Blocked.Load() {
			l.excused.Store(int64(now))
		}
		if err := l.lapsed(now); err != nil {
			return err
		}
		ping := amqp.Publishing{AppId: l.ID, MessageId: strconv.FormatInt(int64(now), 10)}
		if err := ch.Publish("", l.Names.Owner, false, false, ping); err != nil {
			return err
		}
		if !Sleep(l.Open, pingEvery) {
			return nil
		}
	}
}

// lapsed says why the instance can no longer count on being the owner, if it cannot.
func (l *Lease) lapsed(now qps.Time) error {
	ended := l.ends.Load()
	switch since := now.Sub(qps.Time(max(ended, l.excused.Load()))); {
	case ended == 0 || l.Blocked.Load():
	case l.Quorum() && since > qps.Settling:
		// Only a quorum queue can pass the role on while we stay connected. The
		// next owner would miss the pages that this one has not acknowledged.
		return errLeaseLapsed
	case since > leaseLost:
		return errLeaseLost
	}
	return nil
}

func (l *Lease) listen(pings <-chan amqp.Delivery) error {
	defer l.ends.Store(0)
	for ping := range pings {
		sent, err := strconv.ParseInt(ping.MessageId, 10, 64)
		if ping.AppId != l.ID || err != nil {
			continue
		}
		now, ended := l.Clock.Now(), qps.Time(l.ends.Load())
		if err := l.lapsed(now); err != nil {
			return err
		}
		ends := qps.Time(sent).Add(LeaseTime)
		if ends <= now {
			continue
		}
		l.ends.Store(int64(max(ends, ended)))
		if ended == 0 {
			l.WonAt = now
			close(l.won)
		}
		if ended <= now {
			select {
			case l.Renewed <- struct{}{}:
			default:
			}
		}
	}
	return ErrCancelled
}

// Held is safe from any goroutine.
func (l *Lease) Held() bool { return l.Clock.Now() < qps.Time(l.ends.Load()) }

// Await returns once the lease is won and the last owner's must have run out.
func (l *Lease) Await(stop context.Context) error {
	ctx, cancel := l.Until(stop)
	defer cancel()
	select {
	case <-l.won:
		Sleep(ctx, l.WonAt.Add(LeaseTime).Sub(l.Clock.Now()))
	case <-ctx.Done():
	}
	return l.Cause(ctx.Err())
}
