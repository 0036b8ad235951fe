package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// visitor is an HTTP client of one instance, with its cookies.
type visitor struct {
	t      *testing.T
	base   string
	client http.Client
}

func newVisitor(t *testing.T, address string) *visitor {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	v := &visitor{t, "http://" + address, http.Client{Jar: jar, Transport: &http.Transport{}}}
	t.Cleanup(v.client.CloseIdleConnections)
	return v
}

// send takes headers as pairs of name and value.
func (v *visitor) send(method, path, body string, headers ...string) (int, string) {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.base+path, strings.NewReader(body))
	require.NoError(v.t, err)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := v.client.Do(request)
	require.NoError(v.t, err)
	defer func() { _ = response.Body.Close() }()
	assert.Contains(v.t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	text, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	return response.StatusCode, string(text)
}

func (v *visitor) expect(status int, command, body string, headers ...string) string {
	v.t.Helper()
	got, text := v.send(http.MethodPost, "/api/"+command, body, headers...)
	assert.Equal(v.t, status, got, "%s %v: %s", command, headers, text)
	return text
}

func accountOf(t *testing.T, endpoints rig.Endpoints) (user, password string) {
	address, err := url.Parse(endpoints.AMQP)
	require.NoError(t, err)
	password, _ = address.User.Password()
	return address.User.Username(), password
}

func loginBody(t *testing.T, endpoints rig.Endpoints) string {
	user, password := accountOf(t, endpoints)
	body, err := json.Marshal(map[string]string{"user": user, "password": password})
	require.NoError(t, err)
	return string(body)
}

func TestDashboardHealthNeedsNoBroker(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	proxy, through := rig.Proxy(t, r.Sidecar.AMQP)
	r.Sidecar.AMQP = through
	instance := r.Start("--listen", address)
	v := newVisitor(t, address)
	answers := func(path string, want int) func() bool {
		return func() bool {
			status, _ := v.send(http.MethodGet, path, "")
			return status == want
		}
	}
	v.expect(http.StatusOK, "login", loginBody(t, r.User(rig.Everything)))
	require.True(t, answers("/readyz", http.StatusOK)())

	proxy.Stop()
	rig.Await(t, rig.Patience, "not ready", answers("/readyz", http.StatusServiceUnavailable))
	assert.True(t, answers("/healthz", http.StatusOK)())
	assert.True(t, answers("/metrics", http.StatusOK)())
	v.expect(http.StatusServiceUnavailable, "status", "{}")

	require.NoError(t, proxy.Start())
	instance.AwaitLogCount("releasing", 2)
	assert.True(t, answers("/readyz", http.StatusOK)())
	v.expect(http.StatusOK, "status", "{}")
}

func TestDashboardOfAStandbyShowsTheOwnersView(t *testing.T) {
	t.Parallel()
	r, ownerAddress, standbyAddress := rig.New(t), rig.FreeAddr(t), rig.FreeAddr(t)
	owner := r.Start("--listen", ownerAddress)
	r.Standby("--listen", standbyAddress)
	publishNumbered(t, r, "secret-customer", 4, "--rate", "1/h")
	awaitWaiting(t, r, 3)

	standby := newVisitor(t, standbyAddress)
	ready, _ := standby.send(http.MethodGet, "/readyz", "")
	assert.Equal(t, http.StatusOK, ready)
	standby.expect(http.StatusOK, "login", loginBody(t, r.User(rig.Everything)))
	view := jsonLines[admin.Reply](t, standby.expect(http.StatusOK, "status", "{}"))[0].Status
	assert.Equal(t, owner.PID(), view.Owner.PID)
	assert.Equal(t, 3, view.Totals.Waiting)

	_, metrics := standby.send(http.MethodGet, "/metrics", "")
	assert.Contains(t, metrics, "\nrabbit_qps_owner 0\n")
	rig.Await(t, rig.Patience, "the owner's metrics", func() bool {
		_, metrics = newVisitor(t, ownerAddress).send(http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, "\nrabbit_qps_waiting_messages 3\n") && strings.Contains(metrics, "\nrabbit_qps_messages_released_total 1\n")
	})
	assert.NotContains(t, metrics, "secret-customer")
}

func TestDashboardLogin(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	instance := r.Start("--listen", address)
	v := newVisitor(t, address)
	for _, command := range strings.Fields("session status pause resume limit peek purge dead-list dead-replay dead-purge") {
		v.expect(http.StatusUnauthorized, command, `{"key": "k"}`)
	}
	operator := r.UserWithPassword("p@ss/wörd %41", rig.Everything)
	for _, body := range []string{`{}`, loginBody(t, operator.As(operator.Username(), "mistyped")), `{"user": "guest\u0000guest"}`} {
		assert.NotContains(t, v.expect(http.StatusUnauthorized, "login", body), "127.0.0.1")
	}

	v.expect(http.StatusOK, "login", loginBody(t, operator))
	v.expect(http.StatusOK, "pause", `{"key": "k"}`)
	v.expect(http.StatusBadRequest, "limit", `{"key": "k", "rate": "fast"}`)
	v.expect(http.StatusBadRequest, "dead-purge", `{"kee": "k"}`)
	v.expect(http.StatusForbidden, "resume", `{"key": "k"}`, "Sec-Fetch-Site", "cross-site")
	v.expect(http.StatusForbidden, "resume", `{"key": "k"}`, "Sec-Fetch-Site", "same-site")
	v.expect(http.StatusForbidden, "resume", `{"key": "k"}`, "Origin", "http://elsewhere.example")
	v.expect(http.StatusOK, "logout", `{}`)
	v.expect(http.StatusUnauthorized, "resume", `{"key": "k"}`)

	viewer := viewerAccount(r)
	v.expect(http.StatusOK, "login", loginBody(t, viewer))
	v.expect(http.StatusForbidden, "resume", `{"key": "k"}`)
	v.expect(http.StatusForbidden, "dead-purge", `{}`)
	assert.Contains(t, v.expect(http.StatusOK, "status", `{}`), `"paused":true`)

	instance.Stop()
	assert.NotContains(t, instance.Log(), "mistyped")
}

func changePassword(r *rig.Rig, account rig.Endpoints) {
	r.API("PUT", "users/"+account.Username(), map[string]string{"password": "changed", "tags": ""}, nil)
}

func TestDashboardLoginEndsWithItsAccount(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	// The second node is down, which must not hide the first one's refusal.
	r.Start("--listen", address, "--connection", r.Sidecar.AMQP, "--connection", rig.At(r.Sidecar.AMQP, rig.FreeAddr(t)))
	logIn := func(account rig.Endpoints) *visitor {
		v := newVisitor(t, address)
		v.expect(http.StatusOK, "login", loginBody(t, account))
		return v
	}
	const why = "no longer accepts this login"

	changed, idle := r.User(rig.Everything), map[string]*visitor{}
	for _, command := range strings.Fields("pause resume limit peek purge dead-list dead-replay dead-purge") {
		idle[command] = logIn(changed)
	}
	watcher := logIn(changed)
	changePassword(r, changed)
	changedAt := time.Now()
	for command, v := range idle {
		assert.Contains(t, v.expect(http.StatusUnauthorized, command, `{"key": "k"}`), why)
		assert.Contains(t, v.expect(http.StatusUnauthorized, "status", `{}`), why, "another tab learns why too")
	}
	assert.Empty(t, ownerView(t, r).Keys, "nothing was paused")

	barred := r.User(rig.Everything)
	v := logIn(barred)
	r.API("DELETE", "permissions/{vhost}/"+barred.Username(), nil, nil)
	assert.Contains(t, v.expect(http.StatusUnauthorized, "peek", `{"key": "k"}`), why)

	rig.Await(t, time.Minute-time.Since(changedAt), "a login that only watches to end", func() bool {
		_, text := watcher.send(http.MethodPost, "/api/status", `{}`)
		time.Sleep(200 * time.Millisecond)
		return strings.Contains(text, why)
	})
}

func TestDashboardNeedsOneConnectionOfAnAccount(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	r.Start("--listen", address)
	v, limited := newVisitor(t, address), r.User(rig.Everything)
	r.API("PUT", "user-limits/"+limited.Username()+"/max-connections", map[string]int{"value": 1}, nil)
	v.expect(http.StatusOK, "login", loginBody(t, limited))
	v.expect(http.StatusOK, "pause", `{"key": "k"}`)
	changePassword(r, limited)
	v.expect(http.StatusUnauthorized, "resume", `{"key": "k"}`)
}

func TestDashboardRemovesOnlyTheDeadLettersThatItListed(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	r.Start("--listen", address)
	v := newVisitor(t, address)
	v.expect(http.StatusOK, "login", loginBody(t, r.User(rig.Everything)))
	awaitDead := func(n int) {
		t.Helper()
		rig.Await(t, rig.Patience, fmt.Sprint(n, " dead letters"), func() bool { return r.Ready(rig.DeadQueue) == n })
	}
	die := func(key string, n, total int) {
		t.Helper()
		publishNumbered(t, r, key, n, "--delay", "0", "--to", "late")
		awaitDead(total)
	}
	// list returns what the page would send to remove the letters.
	list := func(key string, want int) string {
		t.Helper()
		found := jsonLines[struct {
			Matched int
			Digest  string
		}](t, v.expect(http.StatusOK, "dead-list", fmt.Sprintf(`{"key": %q}`, key)))[0]
		require.Equal(t, want, found.Matched)
		return fmt.Sprintf(`{"key": %q, "limit": %d, "digest": %q}`, key, found.Matched, found.Digest)
	}

	none := list("", 0)
	die("a", 3, 3)
	three := list("", 3)
	die("b", 200, 203)
	assert.Contains(t, v.expect(http.StatusOK, "dead-purge", three), `"done":3`)
	for _, stale := range []string{three, none, `{}`} {
		v.expect(http.StatusConflict, "dead-purge", stale)
		v.expect(http.StatusConflict, "dead-replay", stale)
	}
	awaitDead(200)

	die("a", 1, 201)
	moreThanAreShown := list("b", 200)
	die("b", 5, 206)
	r.Queue("late", nil)
	assert.Contains(t, v.expect(http.StatusOK, "dead-replay", moreThanAreShown), `"done":200`)
	r.Inbox("late").Expect(200)
	awaitDead(6)
}
