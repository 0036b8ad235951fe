package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

var runIDPattern = regexp.MustCompile(`^[a-z2-7]{6}$`)

// newRunID keeps a run's names apart from other runs', and from anyone's own demo.* names.
func newRunID() string { return strings.ToLower(rand.Text()[:6]) }

// ValidRunID reports whether id can be one that a run has printed.
func ValidRunID(id string) bool { return runIDPattern.MatchString(id) }

// stage is one run's queues, exchange and bindings.
type stage struct {
	demo Demo
	id   string
	conn *wire.Conn
	// ownConfig is for a sidecar in the run's own namespace.
	ownConfig config.Config
	// made are the demo's objects that may exist.
	made  []object
	bound []branch
}

type object struct {
	name     string
	exchange bool
}

func openStage(ctx context.Context, cfg config.Config, d Demo, id string) (*stage, error) {
	conn, err := wire.Dial(ctx, cfg, "demo")
	cfg.Namespace, cfg.Rules = "demo-"+id, ""
	return &stage{demo: d, id: id, conn: conn, ownConfig: cfg}, err
}

// name is the run's full name for a queue, exchange or key.
func (s *stage) name(short string) string { return "demo." + s.id + "." + short }

func (s *stage) version() string {
	version, _ := s.conn.Properties["version"].(string)
	return admin.Text(version).Shown()
}

// lazyModeMatters reports whether a broker keeps messages in memory unless told not to.
func lazyModeMatters(version string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor)
	return major == 3 && minor < 12
}

// do uses a channel of its own, since a refusal closes it.
func (s *stage) do(action string, step func(*amqp.Channel) error) error {
	ch, err := s.conn.Channel()
	if err == nil {
		defer func() { _ = ch.Close() }()
		err = step(ch)
	}
	if wire.RefusedWith(err, amqp.AccessRefused) {
		return fmt.Errorf(`no permission to %s: a demo needs configure, write and read on names that match ^(demo\.|qps[._])`, action)
	}
	if err != nil {
		return fmt.Errorf("cannot %s: %w", action, err)
	}
	return nil
}

func (s *stage) declare() error {
	for _, q := range s.demo.queues {
		name := s.name(q.name)
		if err := s.do("declare queue "+name, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, true, false, false, false, s.arguments(q))
			return err
		}); err != nil {
			return err
		}
		s.made = append(s.made, object{name: name})
	}
	if s.demo.exchange == "" {
		return nil
	}
	name := s.name(s.demo.exchange)
	err := s.do("declare exchange "+name, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, s.demo.kind, true, false, false, false, nil)
	})
	if err == nil {
		s.made = append(s.made, object{name, true})
	}
	return err
}

func (s *stage) arguments(q queue) amqp.Table {
	// A vhost may default to quorum queues, which have no x-max-priority.
	arguments := amqp.Table{"x-queue-type": config.Classic}
	maps.Copy(arguments, q.arguments)
	if q.expiresTo != "" {
		arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"] = "", s.name(q.expiresTo)
	}
	if q.lazy && lazyModeMatters(s.version()) {
		arguments["x-queue-mode"] = "lazy"
	}
	return arguments
}

// rebind replaces the last act's bindings.
func (s *stage) rebind(branches []branch, sidecarExchange string) error {
	if s.demo.exchange == "" {
		return nil
	}
	exchange := s.name(s.demo.exchange)
	return s.do("bind to "+exchange, func(ch *amqp.Channel) (err error) {
		for _, b := range s.bound {
			if b.throttled {
				err = ch.ExchangeUnbind(sidecarExchange, b.key, exchange, false, b.match)
			} else {
				err = ch.QueueUnbind(s.name(b.queue), b.key, exchange, b.match)
			}
			if err != nil {
				return err
			}
		}
		s.bound = branches
		for _, b := range branches {
			if b.throttled {
				err = ch.ExchangeBind(sidecarExchange, b.key, exchange, false, b.match)
			} else {
				err = ch.QueueBind(s.name(b.queue), b.key, exchange, false, b.match)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// strike deletes what was made, and with namespace all that the run's own sidecar made.
func (s *stage) strike(namespace bool) error {
	if namespace {
		if err := s.deleteNamespace(); err != nil {
			return err
		}
	}
	// These go last, since Remove knows a run by them.
	return s.delete(s.made...)
}

func (s *stage) deleteNamespace() error {
	n := mgmt.NewNames(s.ownConfig.Namespace)
	var fixed []object
	for _, exchange := range n.FixedExchanges() {
		fixed = append(fixed, object{exchange, true})
	}
	for _, queue := range n.FixedQueues() {
		fixed = append(fixed, object{name: queue})
	}
	if err := s.delete(fixed...); err != nil {
		return err
	}
	api := mgmt.NewClient(s.ownConfig)
	listing, err := api.List(context.Background())
	if err != nil {
		return err
	}
	for _, q := range listing.KeyQueues {
		err = errors.Join(err, s.delete(object{name: n.Queue(q)}))
	}
	return err
}

// delete is content with an object that does not exist.
func (s *stage) delete(objects ...object) error {
	for _, o := range objects {
		if err := s.do("delete "+o.name, func(ch *amqp.Channel) error {
			if o.exchange {
				return ch.ExchangeDelete(o.name, false, false)
			}
			_, err := ch.QueueDelete(o.name, false, false, false)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes what the run with the given id has left.
func Remove(ctx context.Context, cfg config.Config, id string) error {
	s, err := openStage(ctx, cfg, Demo{}, id)
	if err != nil {
		return err
	}
	defer s.conn.Close()
	queues, exchanges, err := mgmt.NewClient(cfg).Directory(ctx)
	if err != nil {
		return err
	}
	// Only names that a demo has, so that a mistaken id cannot cost anyone a queue.
	for _, d := range All {
		for _, q := range d.queues {
			if slices.Contains(queues, s.name(q.name)) {
				s.made = append(s.made, object{name: s.name(q.name)})
			}
		}
		if d.exchange != "" && slices.Contains(exchanges, s.name(d.exchange)) {
			s.made = append(s.made, object{s.name(d.exchange), true})
		}
	}
	if len(s.made) == 0 {
		return fmt.Errorf("vhost %q has nothing of a demo whose names begin with %s", cfg.Vhost(), s.name(""))
	}
	return s.strike(true)
}
