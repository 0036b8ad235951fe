package rig

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// Deleting a vhost of 10,000 queues takes minutes.
var httpClient = &http.Client{Timeout: 10 * time.Minute}

// API calls the management API and decodes its reply into out, if not nil.
// In the path, {vhost} stands for the rig's.
func (r *Rig) API(method, path string, in, out any) {
	r.t.Helper()
	require.NoError(r.t, r.TryAPI(method, path, in, out))
}

// TryAPI is API for calls that may fail.
func (r *Rig) TryAPI(method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	path = strings.ReplaceAll(path, "{vhost}", url.PathEscape(r.Vhost))
	req, err := http.NewRequest(method, strings.TrimSuffix(r.Management, "/")+"/api/"+path, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // a kept connection would be dead after a broker restart
	resp, err := httpClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		reply, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("%s %s: %s %s", method, path, resp.Status, reply)
	}
	if out == nil {
		return nil
	}
	return json.NewDecoder(resp.Body).Decode(out)
}

// deleteAfterwards tidies the shared broker. A test's own is removed whole, and may be down by then.
func (r *Rig) deleteAfterwards(path string) {
	if r.onShared {
		// On a copy, since a test may change the rig's endpoints.
		asMade := *r
		r.t.Cleanup(func() { _ = asMade.TryAPI("DELETE", path, nil, nil) })
	}
}

// Queue declares a durable queue, classic unless the arguments say otherwise.
func (r *Rig) Queue(name string, arguments amqp.Table) {
	r.t.Helper()
	if arguments == nil {
		arguments = amqp.Table{}
	}
	r.API("PUT", "queues/{vhost}/"+url.PathEscape(name), map[string]any{"durable": true, "arguments": arguments}, nil)
}

// QueueInfo is a queue as the management API lists it.
type QueueInfo struct {
	Name, Type string
	Durable    bool
	Arguments  map[string]any
	// Messages includes unacknowledged ones, and is some seconds old. Ready is current.
	Messages int
}

// Queues lists the vhost's queues.
func (r *Rig) Queues() (queues []QueueInfo) {
	r.t.Helper()
	r.API("GET", "queues/{vhost}?disable_stats=true&enable_queue_totals=true", nil, &queues)
	return queues
}

// QueueNames lists the queues whose names have the prefix, sorted.
func (r *Rig) QueueNames(prefix string) (names []string) {
	r.t.Helper()
	for _, q := range r.Queues() {
		if strings.HasPrefix(q.Name, prefix) {
			names = append(names, q.Name)
		}
	}
	slices.Sort(names)
	return names
}

// AwaitQueues waits until exactly n queues have names with the prefix.
func (r *Rig) AwaitQueues(prefix string, n int) {
	r.t.Helper()
	var names []string
	found := poll(Patience, 250*time.Millisecond, func() bool {
		names = r.QueueNames(prefix)
		return len(names) == n
	})
	require.True(r.t, found, "waited for %d queues named %s…, and there are %d: %.20q", n, prefix, len(names), names)
}

// Permissions are a user's patterns in one vhost.
type Permissions struct {
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// Everything permits all in one vhost.
var Everything = Permissions{".*", ".*", ".*"}

// Permit sets a user's permissions in the vhost.
func (r *Rig) Permit(user string, permissions Permissions) {
	r.t.Helper()
	r.API("PUT", "permissions/{vhost}/"+url.PathEscape(user), permissions, nil)
}

// User makes a user who has the given tags, and permissions in this vhost alone.
func (r *Rig) User(permissions Permissions, tags ...string) Endpoints {
	r.t.Helper()
	return r.UserWithPassword(rand.Text(), permissions, tags...)
}

// UserWithPassword is User with a chosen password.
func (r *Rig) UserWithPassword(password string, permissions Permissions, tags ...string) Endpoints {
	r.t.Helper()
	name := UniqueName()
	r.API("PUT", "users/"+name, map[string]string{"password": password, "tags": strings.Join(tags, ",")}, nil)
	r.deleteAfterwards("users/" + name)
	r.Permit(name, permissions)
	return r.As(name, password)
}
