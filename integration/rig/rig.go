// Package rig drives a rate-limiting sidecar from outside, on a real broker,
// for tests and benchmarks alike.
//
//	t.Parallel()
//	r := rig.New(t)                // a fresh vhost with the queue "work"
//	r.Start()                      // rabbit-qps start, once it is releasing
//	source, sink := r.Source(), r.Sink()
//	source.SendEach(3, 100, amqp.Table{"qps-delay": 10})
//	sink.Expect(source.Sent)       // none missing, repeated or out of order
//
// Tests that mostly wait call t.Parallel. Those that load the machine do not,
// and so never run beside a test that judges timing.
//
// The environment chooses what is tested:
//
//	RABBIT_CONN_STRING, MANAGEMENT_CONN_STRING  a running broker; without them Main starts one
//	RABBITMQ_VERSION, BROKER_CONF               see scripts/broker.sh
//	QPS_BINARY                                  a built binary, in place of building one
//	QPS_QUEUE_TYPE                              inherited by the sidecar
//	QPS_TEST_USER=restricted                    the sidecar has only the management tag and one vhost
package rig

import (
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Names in every rig.
const (
	Exchange    = "qps_exchange"
	DeadQueue   = "qps_dead"
	Destination = "work"
)

// Patience is how long to wait for what should happen at once, on a busy machine.
const Patience = 60 * time.Second

// T is the part of testing.TB that the rig needs.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
}

// Endpoints are a broker node's two URLs, with credentials.
type Endpoints struct {
	AMQP, Management string
}

// Env is the endpoints as a sidecar reads them.
func (e Endpoints) Env() []string {
	return []string{"RABBIT_CONN_STRING=" + e.AMQP, "MANAGEMENT_CONN_STRING=" + e.Management}
}

// As returns the endpoints with other credentials.
func (e Endpoints) As(user, password string) Endpoints {
	login := func(u *url.URL) { u.User = url.UserPassword(user, password) }
	return Endpoints{editURL(e.AMQP, login), editURL(e.Management, login)}
}

// In returns the endpoints for another vhost.
func (e Endpoints) In(vhost string) Endpoints {
	e.AMQP = editURL(e.AMQP, func(u *url.URL) { u.Path, u.RawPath = "/"+vhost, "/"+url.PathEscape(vhost) })
	return e
}

// Username is the user that the endpoints log in as.
func (e Endpoints) Username() string { return parseURL(e.AMQP).User.Username() }

func parseURL(raw string) *url.URL {
	u, err := url.Parse(raw)
	if err != nil {
		panic("rig: a connection string is not a URL")
	}
	return u
}

func editURL(raw string, edit func(*url.URL)) string {
	u := parseURL(raw)
	edit(u)
	return u.String()
}

// Rig is a fresh virtual host that holds one durable destination queue.
// All that it makes or starts is removed when the test ends.
type Rig struct {
	Vhost string
	// Endpoints are the rig's own way in, as an administrator.
	Endpoints
	// Sidecar is the way in for the processes that are started from now on.
	Sidecar Endpoints
	// Env is added to their environment, last.
	Env []string

	t        T
	onShared bool
	// release is the path of an earlier rabbit-qps to run, if any.
	release string
}

// New makes a rig on the shared broker.
func New(t T) *Rig {
	t.Helper()
	return On(t, Shared(t))
}

// On makes a rig on the given broker node.
func On(t T, node Endpoints) *Rig {
	t.Helper()
	return Named(t, node, UniqueName())
}

// Named is On with a chosen name for the vhost.
func Named(t T, node Endpoints, vhost string) *Rig {
	t.Helper()
	r := &Rig{Vhost: vhost, Endpoints: node.In(vhost), t: t, onShared: node == shared}
	r.API("PUT", "vhosts/{vhost}", struct{}{}, nil)
	r.deleteAfterwards("vhosts/{vhost}")
	r.Permit(r.Username(), Everything)
	r.Sidecar = r.Endpoints
	if os.Getenv("QPS_TEST_USER") == "restricted" {
		r.Sidecar = r.User(Everything, "management")
	}
	r.Queue(Destination, nil)
	return r
}

// Via returns the same vhost as reached through another node of the cluster.
func (r *Rig) Via(node Endpoints) *Rig {
	other := *r
	other.Endpoints = node.In(r.Vhost)
	other.Sidecar = other.Endpoints
	return &other
}

// For returns the same vhost for a subtest, which failures and clean-ups then belong to.
func (r *Rig) For(t T) *Rig {
	other := *r
	other.t = t
	return &other
}

// UniqueName is a name for a vhost, user or queue that nothing else has.
func UniqueName() string { return "rig-" + strings.ToLower(rand.Text()[:12]) }

// Await fails the test unless the condition comes true in time. The condition
// runs on the caller's goroutine, so it may fail the test itself.
func Await(t T, within time.Duration, what string, condition func() bool) {
	t.Helper()
	require.True(t, poll(within, 50*time.Millisecond, condition), "waited %v for %s", within, what)
}

func poll(within, every time.Duration, condition func() bool) bool {
	for end := time.Now().Add(within); !condition(); time.Sleep(every) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}
