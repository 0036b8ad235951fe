package dashboard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// How old the last check of an account may be when a command runs. The page
// asks for the status each second, which is too often to connect each time.
const (
	recheckAlways  time.Duration = 0
	recheckPolling               = 15 * time.Second
)

var errAccountChanged = errors.New("you were logged out because the broker no longer accepts this login: " +
	"the account's password was changed, or the account or its access to this vhost was removed")

// accountCheck asks the broker whether it still accepts a session's login.
// RabbitMQ checks a password only as a connection opens, so the session's own
// connection would outlive a change of it.
type accountCheck struct {
	cfg config.Config

	mu         sync.Mutex
	acceptedAt time.Time
	// node is the last that accepted. It is asked first, since one that is down takes seconds to fail.
	node int
	// refused is final, so that every tab of the session learns the reason.
	refused bool
}

// require returns nil only if the broker has accepted the login within maxAge.
func (c *accountCheck) require(ctx context.Context, maxAge time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refused {
		return errAccountChanged
	}
	if time.Since(c.acceptedAt) < maxAge {
		return nil
	}
	var failures []error
	for i := range c.cfg.Nodes {
		node := (c.node + i) % len(c.cfg.Nodes)
		err := tryLogin(ctx, c.cfg, node)
		if err == nil {
			c.acceptedAt, c.node = time.Now(), node
			return nil
		}
		failures = append(failures, err)
	}
	// Nodes share their accounts, so one refusal speaks for those that are down.
	if c.refused = ctx.Err() == nil && slices.ContainsFunc(failures, wire.Permanent); c.refused {
		return errAccountChanged
	}
	return wire.AllFailed(failures)
}

func tryLogin(ctx context.Context, cfg config.Config, node int) error {
	conn, err := wire.DialNode(ctx, cfg, node, "login check")
	switch {
	case err == nil:
		_ = conn.Close()
	case wire.RefusedWith(err, amqp.NotAllowed) && !wire.Permanent(err):
		// A full connection limit, which the broker applies after it has accepted the password.
		return nil
	}
	return err
}
