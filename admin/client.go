package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	directReplyTo = "amq.rabbitmq.reply-to"
	answerTimeout = 15 * time.Second
	// purgeTimeout is longer because a purge may have to read an overflow queue.
	purgeTimeout = 5 * time.Minute
)

// Client gives commands as the account in its Config, so the broker decides
// what it may do. It reconnects when it must, and is safe for concurrent use.
type Client struct {
	cfg   config.Config
	names mgmt.Names

	mu     sync.Mutex
	link   *link
	closed bool
}

// Connect logs in to the broker.
func Connect(ctx context.Context, cfg config.Config) (*Client, error) {
	c := &Client{cfg: cfg, names: mgmt.NewNames(cfg.Namespace)}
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
	if l.blocked.Load() {
		return Reply{}, ErrBlocked
	}
	timeout := answerTimeout
	if verb == VerbPurge {
		timeout = purgeTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, ErrNoAnswer)
	defer cancel()

	// The library's calls take no context, and hang on a blocked connection.
	var reply Reply
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = c.call(ctx, l.conn, verb, request)
		done <- err
	}()
	select {
	case err := <-done:
		return reply, explain(err, string(verb))
	case <-l.nextBlock():
		return Reply{}, fmt.Errorf("%w; the command may still run when the alarm clears", ErrBlocked)
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
}

// call uses a channel of its own, so that a refusal closes nobody else's, and
// the only reply that can arrive is its own.
func (c *Client) call(ctx context.Context, conn *wire.Conn, verb Verb, request Request) (Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Reply{}, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = ch.Close() }()
	whyClosed := watchClose(ch)
	returned := ch.NotifyReturn(make(chan amqp.Return, 1))
	replies, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
	if err != nil {
		return Reply{}, err
	}
	err = ch.PublishWithContext(ctx, c.names.Admin, string(verb), true, false, amqp.Publishing{
		ContentType: "application/json",
		ReplyTo:     directReplyTo,
		Expiration:  strconv.FormatInt(answerTimeout.Milliseconds(), 10),
		Body:        body,
	})
	if err != nil {
		return Reply{}, err
	}
	select {
	case delivery, open := <-replies:
		if open {
			return decodeReply(delivery.Body)
		}
	case _, open := <-returned:
		if open {
			return Reply{}, ErrNoOwner
		}
	case <-ctx.Done():
		return Reply{}, context.Cause(ctx)
	}
	return Reply{}, whyClosed()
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
	return status, nil
}
