package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const answerTimeout = 15 * time.Second

// Client gives commands as the account in its Config, so the broker decides
// what it may do. It reconnects when it must, and is safe for concurrent use.
type Client struct {
	cfg        config.Config
	names      mgmt.Names
	management *mgmt.Client
	// cannotCount is set once the broker has refused to count the instances.
	cannotCount atomic.Bool

	mu     sync.Mutex
	link   *link
	closed bool
}

// Connect logs in to the broker.
func Connect(ctx context.Context, cfg config.Config) (*Client, error) {
	c := &Client{cfg: cfg, names: mgmt.NewNames(cfg.Namespace), management: mgmt.NewClient(cfg)}
	if _, err := c.connected(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Close ends the connection for good.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.link.close()
}

func (c *Client) connected(ctx context.Context) (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, amqp.ErrClosed
	}
	if c.link == nil || c.link.conn.IsClosed() {
		fresh, err := dial(ctx, c.cfg)
		if err != nil {
			return nil, err
		}
		c.link = fresh
	}
	return c.link, nil
}

// Do gives one command to the owner and waits for its answer.
func (c *Client) Do(ctx context.Context, verb Verb, request Request) (Reply, error) {
	if err := request.Check(verb); err != nil {
		return Reply{}, err
	}
	l, err := c.connected(ctx)
	if err != nil {
		return Reply{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, ErrNoAnswer)
	defer cancel()
	changes := verb != VerbStatus && verb != VerbPeek
	if changes {
		if err := l.tryPublish(ctx, c.names.Admin, string(verb)); err != nil {
			return Reply{}, explain(err, string(verb))
		}
	}
	var reply Reply
	err = l.run(ctx, func() (err error) {
		reply, err = c.call(ctx, l.conn, verb, request)
		return err
	})
	switch {
	case err == nil:
		return reply, nil
	case changes && errors.Is(err, ErrBlocked):
		return Reply{}, fmt.Errorf("%w; the command may still run when the alarm clears", err)
	default:
		return Reply{}, explain(err, string(verb))
	}
}

func decodeReply(body []byte) (Reply, error) {
	var reply Reply
	if err := json.Unmarshal(body, &reply); err != nil {
		return Reply{}, fmt.Errorf("unreadable answer from the owner: %w", err)
	}
	if reply.Error != "" {
		return Reply{}, errors.New(Text(reply.Error).Shown())
	}
	return reply, nil
}

// Status asks for the owner's view.
func (c *Client) Status(ctx context.Context, request Request) (Status, error) {
	reply, err := c.Do(ctx, VerbStatus, request)
	if err != nil {
		return Status{}, err
	}
	if reply.Status == nil {
		return Status{}, errors.New("the owner's answer has no status")
	}
	// Scripts get an empty list, never null.
	status := *reply.Status
	status.Keys = append([]KeyStatus{}, status.Keys...)
	status.Namespaces = append([]string{}, status.Namespaces...)
	status.Problems = append([]problem.Problem{}, status.Problems...)
	return status, nil
}
