package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// What api_calls.py states.
const (
	partnerRate     = 20
	partnerBurst    = 8
	partnerMaxReady = 4
)

// partnerAPI is someone else's HTTP API, which answers 429 when it likes.
type partnerAPI struct {
	url string

	mu              sync.Mutex
	served, refused []time.Time
	calls           map[int]int
}

// newPartnerAPI refuses a call if retryAfter, given how many have been served, returns a value for that header.
func newPartnerAPI(t *testing.T, retryAfter func(served int) string) *partnerAPI {
	api := &partnerAPI{calls: map[int]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var job struct{ Call int }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&job))
		api.mu.Lock()
		defer api.mu.Unlock()
		if wait := retryAfter(len(api.served)); wait != "" {
			api.refused = append(api.refused, time.Now())
			w.Header().Set("Retry-After", wait)
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		api.served = append(api.served, time.Now())
		api.calls[job.Call]++
	}))
	t.Cleanup(server.Close)
	api.url = server.URL
	return api
}

// work runs the page's worker and publisher, and requires that each of n calls is served once.
func (api *partnerAPI) work(t *testing.T, k kitchen, n int) (served, refused []time.Time) {
	t.Helper()
	k.Env = []string{"API_URL=" + api.url, "no_proxy=127.0.0.1"}
	k.python("api_worker.py")
	ch := k.Channel()
	rig.Await(t, rig.Patience, "the worker", func() bool {
		q, err := ch.QueueDeclare("calls", true, false, false, false, nil)
		require.NoError(t, err)
		return q.Consumers == 1
	})
	k.python("api_calls.py", fmt.Sprint(n)).Output()
	rig.Await(t, rig.Patience, "every call to be served", func() bool {
		api.mu.Lock()
		defer api.mu.Unlock()
		served, refused = slices.Clone(api.served), slices.Clone(api.refused)
		return len(api.calls) == n
	})
	require.Len(t, served, n)
	return served, refused
}

// quota allows 20 calls a second, and a second's worth at once.
func quota() func(int) string {
	bucket := rate.NewLimiter(partnerRate, partnerRate)
	return func(int) string {
		if bucket.Allow() {
			return ""
		}
		return "1"
	}
}

func TestRecipeBurstMeetsNo429AndUsesTheQuota(t *testing.T) {
	k := newKitchen(t)
	const calls = 300

	unthrottled := newPartnerAPI(t, quota())
	for range calls {
		response, err := http.Post(unthrottled.url, "application/json", strings.NewReader("{}"))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	unthrottled.mu.Lock()
	assert.NotEmpty(t, unthrottled.refused, "without rabbit-qps, the same burst meets 429s")
	unthrottled.mu.Unlock()

	served, refused := newPartnerAPI(t, quota()).work(t, k, calls)
	assert.Empty(t, refused)
	// The first burst is left out, since it would flatter the figure.
	share := (calls - partnerBurst) / served[calls-1].Sub(served[0]).Seconds() / partnerRate
	t.Logf("%.1f%% of the quota", 100*share)
	assert.GreaterOrEqual(t, share, 0.95)
}

func TestRecipeObeyingRetryAfter(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]func(until time.Time) string{
		"seconds": func(until time.Time) string { return fmt.Sprint(int(time.Until(until).Seconds()) + 1) },
		"decimal": func(until time.Time) string { return fmt.Sprintf("%.1f", time.Until(until).Seconds()+0.1) },
		"date":    func(until time.Time) string { return until.Add(time.Second).UTC().Format(http.TimeFormat) },
	} {
		t.Run(name, func(t *testing.T) {
			k := newKitchen(t)
			var until time.Time
			api := newPartnerAPI(t, func(served int) string {
				if served == 15 && until.IsZero() {
					until = time.Now().Add(3 * time.Second)
				}
				if time.Now().Before(until) {
					return format(until)
				}
				return ""
			})
			// Without the hold, all that are left would be refused.
			_, refused := api.work(t, k, 55)
			assert.NotEmpty(t, refused)
			assert.LessOrEqual(t, len(refused), 1+partnerMaxReady+int(partnerRate*rig.Jitter.Seconds()))
		})
	}
}

func TestRecipeHoldsForWhatRetryAfterSays(t *testing.T) {
	k := newKitchen(t)
	answers := []string{"2.0", "soon", "0.25", "-1", "1000000000", "Sun, 06 Nov 1994 08:49:37 GMT"}
	want := []int32{2000, 1000, 250, 1000, 0, 0}
	holds := k.consume(t, "holds seen")
	require.NoError(t, k.Channel().QueueBind("holds seen", "hold", "qps_control", false, nil))
	newPartnerAPI(t, func(int) (answer string) {
		if len(answers) > 0 {
			answer, answers = answers[0], answers[1:]
		}
		return answer
	}).work(t, k, 1)
	for i, hold := range holds.Expect(len(want)) {
		assert.EqualValues(t, want[i], hold.Headers["qps-hold"])
	}
}
