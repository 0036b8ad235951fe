package dashboard

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// fixedInstance is an Instance whose figures never change.
type fixedInstance struct {
	totals   admin.Totals
	problems []problem.Problem
}

func (f fixedInstance) Totals() admin.Totals        { return f.totals }
func (f fixedInstance) Problems() []problem.Problem { return f.problems }

// serve runs a dashboard until stop is called or the test ends.
func serve(t *testing.T, r *rig.Rig, instance Instance) (base string, stop func()) {
	cfg, err := config.New(config.Options{Connection: []string{r.AMQP}})
	require.NoError(t, err)
	server, err := Listen("127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, cfg, instance, slog.New(slog.DiscardHandler)) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return server.URL(), stop
}

func fetch(t *testing.T, client *http.Client, method, address string, body []byte) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, bytes.NewReader(body))
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func loggedIn(t *testing.T, base string, account rig.Endpoints) *http.Client {
	address, err := url.Parse(account.AMQP)
	require.NoError(t, err)
	password, _ := address.User.Password()
	body, err := json.Marshal(credentials{User: account.Username(), Password: password})
	require.NoError(t, err)
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	client := &http.Client{Jar: jar}
	status, text := fetch(t, client, http.MethodPost, base+"api/login", body)
	require.Equal(t, http.StatusOK, status, text)
	return client
}

func TestReadyNeedsAConnectionThatIsNotBlocked(t *testing.T) {
	r := rig.New(t)
	for _, c := range []struct {
		totals admin.Totals
		status int
		text   string
	}{
		{admin.Totals{Connected: true}, http.StatusOK, "ready"},
		{admin.Totals{}, http.StatusServiceUnavailable, "not connected"},
		{admin.Totals{Connected: true, Blocked: true}, http.StatusServiceUnavailable, "alarm"},
	} {
		base, _ := serve(t, r, fixedInstance{totals: c.totals})
		status, text := fetch(t, http.DefaultClient, http.MethodGet, base+"readyz", nil)
		assert.Equal(t, c.status, status)
		assert.Contains(t, text, c.text)
		status, _ = fetch(t, http.DefaultClient, http.MethodGet, base+"healthz", nil)
		assert.Equal(t, http.StatusOK, status)
	}
}

func TestWithNoOwnerProblemsReachThoseWhoMaySeeTheStatus(t *testing.T) {
	r := rig.New(t)
	base, _ := serve(t, r, fixedInstance{problems: []problem.Problem{{Kind: problem.Startup, Mend: "mend it"}}})

	status, text := fetch(t, loggedIn(t, base, r.User(rig.Everything)), http.MethodPost, base+"api/status", []byte("{}"))
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, text, "mend it")

	status, text = fetch(t, loggedIn(t, base, r.User(rig.Permissions{Read: "^work$"})), http.MethodPost, base+"api/status", []byte("{}"))
	assert.Equal(t, http.StatusForbidden, status)
	assert.NotContains(t, text, "mend it")
}

// The check in TestMain comes too late for this: deleting a test's vhost closes its connections.
func TestStoppingClosesEveryConnectionToTheBroker(t *testing.T) {
	r := rig.New(t)
	account := r.User(rig.Everything)
	before := goleak.IgnoreCurrent()
	base, stop := serve(t, r, fixedInstance{})
	client := loggedIn(t, base, account)
	for _, command := range []string{"status", "peek", "dead-list"} {
		_, text := fetch(t, client, http.MethodPost, base+"api/"+command, []byte(`{"key": "k"}`))
		assert.Contains(t, text, "no owner has run")
	}
	stop()
	goleak.VerifyNone(t, before)
}
