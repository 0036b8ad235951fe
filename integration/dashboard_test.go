package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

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

	r.API("PUT", "users/"+viewer.Username(), map[string]string{"password": "changed", "tags": ""}, nil)
	v.expect(http.StatusUnauthorized, "dead-list", `{}`)
	v.expect(http.StatusUnauthorized, "status", `{}`)

	instance.Stop()
	assert.NotContains(t, instance.Log(), "mistyped")
}

func TestDashboardAdmitsGuestFromThisHostOnly(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	r.Permit("guest", rig.Everything)
	r.Start("--listen", address)
	v, guest := newVisitor(t, address), `{"user": "guest", "password": "guest"}`
	assert.Contains(t, v.expect(http.StatusUnauthorized, "login", guest, "X-Forwarded-For", "192.0.2.1"), "only at localhost")
	v.expect(http.StatusUnauthorized, "login", guest, "Host", "rebound.example")
	v.expect(http.StatusOK, "login", guest)
	v.expect(http.StatusOK, "status", `{}`)
	v.expect(http.StatusUnauthorized, "status", `{}`, "X-Forwarded-For", "192.0.2.1")
}
