package mgmt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

const (
	connectTimeout = 3 * time.Second
	requestTimeout = 10 * time.Second
	listTimeout    = 30 * time.Second
	// RabbitMQ closes a connection that has been idle for a minute.
	idleTimeout     = 30 * time.Second
	idleConnections = 16
)

// Client calls the management API about one vhost. It is safe for concurrent use.
type Client struct {
	vhost, namespace, queueType string
	names                       Names
	endpoints                   []*endpoint
	// preferred answered last, so a dead node costs one timeout and not one for each call.
	preferred atomic.Int32
}

type endpoint struct {
	config.Endpoint
	transport *http.Transport
	// proven is set once it has answered as the management API.
	proven atomic.Bool
}

// NewClient does not connect.
func NewClient(cfg config.Config) *Client {
	client := &Client{vhost: cfg.Vhost(), namespace: cfg.Namespace, queueType: cfg.QueueType, names: NewNames(cfg.Namespace)}
	for _, target := range cfg.Management {
		client.endpoints = append(client.endpoints, &endpoint{Endpoint: target, transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig:     target.TLS.Clone(),
			TLSHandshakeTimeout: connectTimeout,
			IdleConnTimeout:     idleTimeout,
			MaxIdleConnsPerHost: idleConnections,
		}})
	}
	return client
}

const logIn = "log in"

// Check returns nil if an endpoint is the management API and accepts the user.
func (c *Client) Check(ctx context.Context) error {
	return c.call(ctx, request{action: logIn, timeout: requestTimeout}, func(api *rabbithole.Client) error {
		user, err := api.Whoami()
		if err == nil && (user == nil || user.Name == "") {
			return errNotManagement
		}
		return err
	})
}

// request is what rabbit-hole has no argument for.
type request struct {
	// action completes "cannot …".
	action  string
	timeout time.Duration
	// columns are the fields to ask for, without statistics; empty is all.
	columns string
}

// call tries each endpoint until one succeeds, so do must be safe to repeat.
func (c *Client) call(ctx context.Context, r request, do func(*rabbithole.Client) error) error {
	var failures []error
	first := int(c.preferred.Load())
	for offset := range c.endpoints {
		index := (first + offset) % len(c.endpoints)
		target := c.endpoints[index]
		err := target.call(ctx, r, do)
		if err == nil {
			target.proven.Store(true)
			c.preferred.Store(int32(index))
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("cannot %s: %w", r.action, ctx.Err())
		}
		failures = append(failures, c.explain(target, r, err))
	}
	return wire.AllFailed(failures)
}

func (e *endpoint) call(ctx context.Context, r request, do func(*rabbithole.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	api, err := rabbithole.NewTLSClient(e.URL, e.User, string(e.Password), roundTripper(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(ctx)
		req.Close = false // rabbit-hole asks for a new connection each time
		if r.columns != "" {
			query := req.URL.Query()
			query.Set("columns", r.columns)
			query.Set("disable_stats", "true")
			req.URL.RawQuery = query.Encode()
		}
		response, err := e.transport.RoundTrip(req)
		if err != nil || response.StatusCode < http.StatusBadRequest {
			return response, err
		}
		return nil, readRefusal(response)
	}))
	if err != nil {
		return err
	}
	err = do(api)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err // without the long URL, which explain would repeat
	}
	return err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// closed finishes a rabbit-hole call that answers with no content.
func closed(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	return response.Body.Close()
}
