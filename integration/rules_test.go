package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

func ruleFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	rewriteRules(t, path, content)
	return path
}

func rewriteRules(t *testing.T, path, content string) {
	require.NoError(t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

// ruledRig makes the queues, and starts a sidecar with the rules.
func ruledRig(t *testing.T, content string, queues ...string) (r *rig.Rig, sidecar *rig.Process, path string) {
	t.Parallel()
	r, path = rig.New(t), ruleFile(t, content)
	for _, queue := range queues {
		r.Queue(queue, nil)
	}
	return r, r.Start("--rules", path), path
}

// requireRuleRefusals checks the dead letters, given as body and part of the reason.
func requireRuleRefusals(t *testing.T, r *rig.Rig, want map[string]string) {
	t.Helper()
	for _, m := range r.Inbox(rig.DeadQueue).Expect(len(want)) {
		require.Contains(t, want, string(m.Body))
		require.Contains(t, m.Headers["qps-error"], want[string(m.Body)])
	}
}

func TestRulesRouteByTemperatureBands(t *testing.T) {
	bands := map[string][]any{
		"cold":    {int8(-5), "-0.5", float32(9.9), amqp.Decimal{Scale: 1, Value: 99}},
		"mild":    {uint8(10), []byte("22"), 34.99, " 20 "},
		"hot":     {int64(35), "35", uint32(100), amqp.Decimal{Scale: 2, Value: 3500}},
		"unknown": {nil, "", "warm", "1,5", true, []any{int8(40)}, amqp.Table{"c": int8(40)}},
	}
	r, _, _ := ruledRig(t, `
rules:
  - {name: pace, then: {key: routing_key, delay: 0}}
  - {name: cold, if: headers.temp < 10, then: {to: cold, stop: true}}
  - {name: mild, if: headers.temp < 35, then: {to: mild, stop: true}}
  - {name: hot, if: headers.temp >= 35, then: {to: hot}, else: {to: unknown}}
`, "cold", "mild", "hot", "unknown")
	p := r.Publisher()
	p.Text("unknown", nil)
	for band, temperatures := range bands {
		for _, temperature := range temperatures {
			p.Text(band, amqp.Table{"temp": temperature})
		}
	}
	bands["unknown"] = append([]any{nil}, bands["unknown"]...)
	for band, temperatures := range bands {
		for i, m := range r.Inbox(band).Expect(len(temperatures)) {
			require.Equal(t, band, string(m.Body))
			require.Equal(t, temperatures[i], m.Headers["temp"])
		}
	}
	require.Zero(t, r.Ready(rig.Destination))
}

// The sidecar's clock cannot be set, so today is made the weekend, and then not. Unit tests cover real ones.
func TestRulesRefuseWeekends(t *testing.T) {
	weekendIn := func(days int) string {
		first := time.Now().UTC().AddDate(0, 0, days)
		return fmt.Sprintf(`
rules:
  - name: weekend
    if: routing_key == "billing" and time.weekday in [%q, %q]
    then: {reject: billing is closed}
`, first.Weekday(), first.AddDate(0, 0, 1).Weekday())
	}
	r, sidecar, path := ruledRig(t, weekendIn(0), "billing")
	p := r.Publisher()
	send := func(queue, body string) {
		p.PublishTo(queue, amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"qps-key": body}})
	}
	send("billing", "weekend invoice")
	send(rig.Destination, "weekend work")
	requireRuleRefusals(t, r, map[string]string{"weekend invoice": `rule "weekend": billing is closed`})
	r.Inbox(rig.Destination).Expect(1)

	rewriteRules(t, path, weekendIn(3))
	sidecar.AwaitLog("rules reloaded")
	send("billing", "weekday invoice")
	require.Equal(t, []string{"weekday invoice"}, r.Inbox("billing").Expect(1).Bodies())
}

func TestRulesRefuseAnonymousPublishers(t *testing.T) {
	r, _, _ := ruledRig(t, `
rules:
  - name: anonymous
    if: user_id == ""
    then: {reject: say who you are}
    else: {key: user_id}
`)
	ann := r.User(rig.Everything)
	p := r.PublisherAs(ann)
	p.Text("anonymous", amqp.Table{"qps-key": "k", "user_id": "ann", "qps-user-id": "ann"})
	p.Publish(amqp.Publishing{Body: []byte("signed"), UserId: ann.Username()})
	require.Equal(t, []string{"signed"}, r.Inbox(rig.Destination).Expect(1).Bodies())
	requireRuleRefusals(t, r, map[string]string{"anonymous": "say who you are"})
}

func TestRuleFiltersComeFirst(t *testing.T) {
	r, _, _ := ruledRig(t, `
filters: {min_body: 2, max_body: 8, max_header_size: 1KiB, max_header_depth: 2}
rules: [{name: all, then: {key: 1, delay: 0}}]
`)
	p := r.Publisher()
	p.Text("s", nil)
	p.Text("too large", nil)
	p.Text("wide", amqp.Table{"a": strings.Repeat("x", 1024)})
	p.Text("deep", amqp.Table{"a": []any{amqp.Table{}}})
	p.Text("8 bytes.", amqp.Table{"a": []any{"x"}})
	require.Equal(t, []string{"8 bytes."}, r.Inbox(rig.Destination).Expect(1).Bodies())
	requireRuleRefusals(t, r, map[string]string{"s": "min_body", "too large": "max_body", "wide": "max_header_size", "deep": "max_header_depth"})
}

func TestAPublisherCannotSlipARulesLimit(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: free, if: headers.plan == "free", then: {key: headers.user, rate: 1/h}}]`)
	p := r.Publisher()
	first := amqp.Table{"plan": "free", "user": "42", "qps-key": "mine", "qps-cost": int8(0), "qps-delay": int8(0)}
	p.Text("first", first)
	for name, value := range (amqp.Table{"qps-key": "other", "qps-rate": "1000/s", "QPS-Burst": "100", "qps-cost": "0", "qps-delay-lock-key": "x"}) {
		p.Text(name, amqp.Table{"plan": "free", "user": int8(42), name: value})
	}
	p.Text("no user", amqp.Table{"plan": "free", "qps-key": "k"})
	p.Text("paying", amqp.Table{"qps-key": "k"})
	got := r.Inbox(rig.Destination).Expect(2)
	require.ElementsMatch(t, []string{"first", "paying"}, got.Bodies())
	require.Equal(t, first, got[slices.Index(got.Bodies(), "first")].Headers)
	requireRuleRefusals(t, r, map[string]string{"no user": "key headers.user"})
}

func TestSeveralDestinationsSpendOneToken(t *testing.T) {
	r, sidecar, _ := ruledRig(t, `rules: [{name: copy, then: {key: 1, rate: 1/h, burst: 3, add: [a, {exchange: amq.direct, routing_key: k}]}}]`, "a", "b")
	require.NoError(t, r.Channel().QueueBind("b", "k", "amq.direct", false, nil))
	p := r.Publisher()
	for i := range 4 {
		p.Text(strconv.Itoa(i), nil)
	}
	for _, queue := range []string{rig.Destination, "a", "b"} {
		require.Equal(t, []string{"0", "1", "2"}, r.Inbox(queue).Expect(3).Bodies(), queue)
	}
	sidecar.Stop()
	require.Zero(t, r.Ready(rig.DeadQueue))
}

func TestAMessageIsKeptUntilEveryDestinationHasIt(t *testing.T) {
	r, sidecar, path := ruledRig(t, `rules: [{name: copy, then: {key: 1, delay: 0, add: full}}]`)
	r.Queue("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	work, p := r.Inbox(rig.Destination), r.Publisher()
	p.Text("fits", nil)
	p.Text("refused at first", nil)
	work.Expect(2)
	sidecar.Kill()
	full := r.Inbox("full")
	r.Start("--rules", path)
	rig.Await(t, rig.Patience, "the refused copy", func() bool {
		return strings.Contains(strings.Join(full.All().Bodies(), ","), "refused at first")
	})
}

func TestAPublisherCannotSlipARulesSharedLimit(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: quota, if: headers.metered, then: {limits: {account: 1/h}}}]`)
	p := r.Publisher()
	for _, key := range []string{"a", "b", "c"} {
		p.Text(key, amqp.Table{"metered": true, "qps-key": key, "qps-cost": "0"})
	}
	p.Flush()
	r.Inbox(rig.Destination).Expect(1)
}

func TestAMissingDestinationDoesNotStopTheOthers(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: copy, then: {key: 1, delay: 0, add: [absent, a]}}]`, "a")
	r.Publisher().Text("m", nil)
	r.Inbox(rig.Destination).Expect(1)
	r.Inbox("a").Expect(1)
	requireRuleRefusals(t, r, map[string]string{"m": "absent"})
}

func TestRulePatternsFindExistingNames(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: all, then: {key: 1, delay: 0, to: "*"}}]`, "a")
	p := r.Publisher()
	p.Text("first", nil)
	r.Inbox(rig.Destination).Expect(1)
	r.Inbox("a").Expect(1)
	require.Zero(t, r.Ready(rig.DeadQueue))

	r.Queue("later", nil)
	later := r.Inbox("later")
	rig.Await(t, rig.Patience, "the new queue to be listed", func() bool {
		p.Text("again", nil)
		return later.Count() > 0
	})
}

func TestAPatternFromAReloadWorksFromItsFirstMessage(t *testing.T) {
	r, sidecar, path := ruledRig(t, `rules: []`, "b")
	b, dead, p := r.Inbox("b"), r.Inbox(rig.DeadQueue), r.Publisher()
	rewriteRules(t, path, `rules: [{name: b, then: {key: 1, delay: 0, to: "b*"}}]`)
	sidecar.AwaitLog("rules reloaded")
	p.Text("first", nil)
	rig.Await(t, rig.Patience, "the message", func() bool { return b.Count()+dead.Count() > 0 })
	for _, m := range dead.All() {
		require.Fail(t, "a dead letter", m.Headers["qps-error"])
	}
}

func TestAPublisherNamesDestinationsWithinBounds(t *testing.T) {
	r, _, _ := ruledRig(t, `
rules:
  - name: copies
    then: {key: 1, delay: 0, add: {queues_from: also, allow: "team.*", deny: team.payroll}}
`, "team.a", "team.b", "team.payroll")
	p := r.Publisher()
	p.Text("array", amqp.Table{"also": []any{"team.a", "team.b"}})
	p.Text("text", amqp.Table{"also": "team.a, team.b"})
	p.Text("denied", amqp.Table{"also": "team.a,team.payroll"})
	p.Text("outside", amqp.Table{"also": "other"})
	for _, queue := range []string{rig.Destination, "team.a", "team.b"} {
		require.Equal(t, []string{"array", "text"}, r.Inbox(queue).Expect(2).Bodies(), queue)
	}
	requireRuleRefusals(t, r, map[string]string{"denied": "team.payroll", "outside": "other"})
	require.Zero(t, r.Ready("team.payroll"))
}

func TestCCCannotReachAQueueThatARuleRemoves(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: closed, then: {key: 1, delay: 0, remove: "bill*"}}]`, "billing", "audit")
	p := r.Publisher()
	p.Text("removed", amqp.Table{"CC": []any{"audit", "billing"}})
	p.Text("allowed", amqp.Table{"CC": []any{"audit"}})
	requireRuleRefusals(t, r, map[string]string{"removed": `its CC names queue "billing"`})
	require.Equal(t, []string{"allowed"}, r.Inbox("audit").Expect(1).Bodies())
	require.Zero(t, r.Ready("billing"))
}

func TestRulesReload(t *testing.T) {
	sendTo := func(queue string) string {
		return "rules:\n  - name: route\n    then: {key: 1, delay: 0, to: " + queue + "}\n"
	}
	r, sidecar, path := ruledRig(t, sendTo("a"), "a", "b")
	a, b, p := r.Inbox("a"), r.Inbox("b"), r.Publisher()
	p.Text("1", nil)
	a.Await(1)

	rewriteRules(t, path, "\ufeff"+strings.ReplaceAll(sendTo("b"), "\n", "\r\n"))
	sidecar.AwaitLog("rules reloaded")
	p.Text("2", nil)
	b.Await(1)

	// The file has not changed, so only the signal can explain this one.
	sidecar.Signal(syscall.SIGHUP)
	sidecar.AwaitLogCount("rules reloaded", 2)

	rewriteRules(t, path, sendTo("a")+"    colour: red\n")
	sidecar.AwaitLog("rules.yaml:4: unknown field")
	p.Text("3", nil)
	require.Equal(t, []string{"2", "3"}, b.Expect(2).Bodies())
	require.Equal(t, []string{"1"}, a.All().Bodies())

	sidecar.Stop()
	refused := r.Run("start", "--rules", path)
	require.NotZero(t, refused.Code)
	require.Contains(t, refused.Stderr, "rules.yaml:4: unknown field")
}

func TestARefusedRuleFileIsAProblemUntilAGoodOneLoads(t *testing.T) {
	r, sidecar, path := ruledRig(t, "rules: []")
	refusals := func() []problem.Problem {
		return slices.DeleteFunc(ownerView(t, r).Problems, func(p problem.Problem) bool { return p.Kind != problem.Rules })
	}
	rewriteRules(t, path, "rule: []")
	sidecar.AwaitLog("rules refused")
	standing := refusals()
	require.Len(t, standing, 1)
	require.Contains(t, standing[0].Detail, `rules.yaml:1: unknown field "rule"`)
	require.Equal(t, "rabbit-qps rules check "+path, standing[0].Mend)

	rewriteRules(t, path, "rules: []")
	sidecar.AwaitLog("rules reloaded")
	require.Empty(t, refusals())
}

func TestRulesApplyOnce(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			r, sidecar, path := ruledRig(t, `rules: [{name: old, then: {key: headers.user, rate: 20/s, add: a}}]`, "a")
			r.MustRun("pause", "ann")
			const n = 20
			p := r.Publisher()
			var sent []string
			for i := range n {
				sent = append(sent, strconv.Itoa(i))
				p.Text(sent[i], amqp.Table{"user": "ann"})
			}
			awaitWaiting(t, r, n)
			time.Sleep(settling)
			rewriteRules(t, path, `rules: [{name: new, then: {reject: too late}}]`)
			sidecar.AwaitLog("rules reloaded")
			if restart {
				sidecar.Stop()
				r.Start("--rules", path)
			}
			p.Text("new", amqp.Table{"user": "ann"})
			r.MustRun("resume", "ann")
			for _, queue := range []string{rig.Destination, "a"} {
				got := r.Inbox(queue).Expect(n)
				require.Equal(t, sent, got.Bodies())
				require.Equal(t, amqp.Table{"user": "ann"}, got[n-1].Headers)
			}
			requireRuleRefusals(t, r, map[string]string{"new": "too late"})
		})
	}
}

func TestRulesApplyOnceToADelayedMessage(t *testing.T) {
	r, _, _ := ruledRig(t, `rules: [{name: later, then: {x_delay: 1500ms, to: a}}]`, "a")
	a, sent := r.Inbox("a"), time.Now()
	r.Publisher().Text("m", nil)
	require.GreaterOrEqual(t, a.Expect(1)[0].At.Sub(sent), 1500*time.Millisecond)
	require.Contains(t, r.MustRun("status", "--json"), `"rule_matches":{"later":1}`)
}

func TestRuleMatchesAreCounted(t *testing.T) {
	t.Parallel()
	r, address := rig.New(t), rig.FreeAddr(t)
	r.Start("--listen", address, "--rules", ruleFile(t, `
rules:
  - {name: every message, then: {key: 1, delay: 0}}
  - {name: never, if: headers.absent, then: {}}
`))
	r.Source().SendMany(0, 3, nil)
	r.Sink().Expect(3)
	require.Contains(t, r.MustRun("status", "--json"), `"rule_matches":{"every message":3,"never":0}`)
	require.Regexp(t, `every message\D+3`, r.MustRun("status"))
	rig.Await(t, rig.Patience, "the metrics to count the matches", func() bool {
		response, err := http.Get("http://" + address + "/metrics")
		require.NoError(t, err)
		defer response.Body.Close()
		metrics, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return strings.Contains(string(metrics), `rabbit_qps_rule_matches_total{rule="every message"} 3`) &&
			strings.Contains(string(metrics), `rabbit_qps_rule_matches_total{rule="never"} 0`)
	})
}
