// Package session is one set of connections to the broker, from dialling to the
// first fault, and the lease that makes its instance the owner.
package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// ErrCancelled is the end of a consumer that was meant to go on.
var ErrCancelled = errors.New("the queue was deleted, or its channel closed")

// Instance is what outlasts a session.
type Instance struct {
	Config config.Config
	Log    *slog.Logger
	Names  mgmt.Names
	API    *mgmt.Client
	Clock  Clock
	// Problems outlast a session too.
	Problems *problem.Board
	// Blocked is true while the broker has a memory or disk alarm.
	Blocked atomic.Bool
}

// Session ends when any of its connections does.
type Session struct {
	*Instance
	// Control holds the claim to ownership and reads pages, so the broker ends
	// both together. It never publishes, so an alarm never blocks it.
	Control *wire.Conn
	// Release carries pings and state with the releases that they vouch for.
	// Park is apart, so that a flood on its way to a tier delays no release.
	Release, Park *wire.Conn
	Prober        *Prober

	QueueType string
	// Listing is as of the start.
	Listing mgmt.Listing
	Survey  mgmt.Survey

	// Open ends when the session is closed; its goroutines stop then.
	Open   context.Context
	cancel context.CancelFunc
	// Sound ends at the first fault, which is its cause.
	Sound context.Context
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup

	mu    sync.Mutex
	conns []*wire.Conn
	// hangUps each get the reason for a connection's end, before any of its users notices.
	hangUps []chan *amqp.Error
}

// Connect dials, and declares the topology.
func Connect(stop context.Context, instance *Instance) (_ *Session, err error) {
	s := &Session{Instance: instance}
	s.Open, s.cancel = context.WithCancel(context.Background())
	s.Sound, s.fail = context.WithCancelCause(s.Open)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.Control, err = wire.Dial(stop, s.Config, "consume"); err != nil {
		return nil, err
	}
	s.Control.NeverPublish()
	s.watch(s.Control)
	if s.Release, err = s.Dial(stop, "release"); err != nil {
		return nil, err
	}
	if s.Park, err = s.Dial(stop, "park"); err != nil {
		return nil, err
	}
	s.watchAlarms()
	s.Prober = newProber(s.Control)
	// A declaration has no other way to be cut short.
	defer context.AfterFunc(stop, s.Control.Abort)()

	if err = s.API.Check(stop); err != nil {
		return nil, err
	}
	if s.Listing, err = s.API.List(stop); err != nil {
		return nil, err
	}
	if s.QueueType, err = s.API.ResolveQueueType(stop, s.Listing); err != nil {
		return nil, err
	}
	if s.Survey, err = s.API.Survey(stop, s.Listing, s.QueueType); err != nil {
		return nil, err
	}
	if err = mgmt.Declare(s.Control.Connection, s.Names, s.QueueType, s.Survey); err != nil {
		return nil, err
	}
	return s, nil
}

// Dial adds a connection to the same node.
func (s *Session) Dial(ctx context.Context, role string) (*wire.Conn, error) {
	conn, err := wire.DialNode(ctx, s.Config, s.Control.Node, role)
	if err == nil {
		s.watch(conn)
	}
	return conn, err
}

func (s *Session) watch(conn *wire.Conn) {
	s.failOnClose(conn.NotifyClose(make(chan *amqp.Error, 1)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns, s.hangUps = append(s.conns, conn), append(s.hangUps, conn.NotifyClose(make(chan *amqp.Error, 1)))
}

func (s *Session) watchAlarms() {
	blockings := s.Release.NotifyBlocked(make(chan amqp.Blocking, 4))
	s.tasks.Go(func() {
		defer s.Blocked.Store(false)
		defer s.Problems.Clear(problem.Alarm, "")
		for b := range blockings {
			if s.Blocked.Store(b.Active); b.Active {
				s.Problems.Raise(problem.Problem{
					Kind: problem.Alarm, Detail: "the broker has an alarm, and releases wait for it to clear: " + b.Reason, Mend: "rabbitmq-diagnostics alarms",
				})
			} else {
				s.Problems.Clear(problem.Alarm, "")
				s.Log.Info("the broker's alarm has cleared")
			}
		}
	})
}

func (s *Session) failOnClose(closed <-chan *amqp.Error) {
	s.tasks.Go(func() {
		if err := <-closed; err != nil {
			s.fail(err)
		}
	})
}

// Channel opens a channel whose loss ends the session.
func (s *Session) Channel(conn *wire.Conn) (*amqp.Channel, error) {
	ch, err := conn.Channel()
	if err == nil {
		s.failOnClose(ch.NotifyClose(make(chan *amqp.Error, 1)))
	}
	return ch, err
}

// Go runs a task that Close waits for.
func (s *Session) Go(task func()) { s.tasks.Go(task) }

// Start runs a task whose failure ends the session.
func (s *Session) Start(doing string, task func() error) {
	s.tasks.Go(func() {
		if err := task(); err != nil {
			s.Fail(fmt.Errorf("%s: %w", doing, err))
		}
	})
}

// Fail ends the session. If a connection has ended, that is the cause, and err only followed from it.
func (s *Session) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, hangUp := range s.hangUps {
		select {
		case reason := <-hangUp:
			if reason != nil {
				s.fail(reason)
			}
		default:
		}
	}
	s.fail(err)
}

// Cause prefers the session's first fault to an error that followed from it.
func (s *Session) Cause(err error) error {
	if first := context.Cause(s.Sound); first != nil && !wire.Permanent(err) {
		return first
	}
	return err
}

// Until is a context that ends when the session breaks or is told to stop.
func (s *Session) Until(stop context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.Sound)
	release := context.AfterFunc(stop, cancel)
	return ctx, func() { release(); cancel() }
}

// Quorum reports whether the installation has quorum queues.
func (s *Session) Quorum() bool { return s.QueueType == config.Quorum }

// Close gives up ownership last, once nothing more can be published or read.
func (s *Session) Close() {
	s.cancel()
	var others sync.WaitGroup
	for _, conn := range s.conns {
		if conn != s.Control {
			others.Go(func() { _ = conn.Close() })
		}
	}
	others.Wait()
	if s.Control != nil {
		_ = s.Control.Close()
	}
	s.tasks.Wait()
}
