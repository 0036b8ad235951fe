package integration

import (
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// lightDemos are all but lazy, which loads the machine.
var lightDemos = []string{"qps", "direct", "topic", "fanout", "headers", "priority", "delayed"}

var demosExclusiveQueue = regexp.MustCompile(`qps\.demo-\w+_commands_`)

// inventory names the vhost's queues, exchanges and bindings.
func inventory(r *rig.Rig) (names []string) {
	for _, kind := range []string{"queues", "exchanges", "bindings"} {
		var objects []struct{ Name, Source, Destination string }
		r.API("GET", kind+"/{vhost}?disable_stats=true", nil, &objects)
		for _, o := range objects {
			names = append(names, strings.Join([]string{kind, o.Name, o.Source, o.Destination}, " "))
		}
	}
	slices.Sort(names)
	return names
}

// requireUntouched requires that the vhost is as it was, once a running sidecar has deleted its drained queues.
func requireUntouched(t *testing.T, r *rig.Rig, before []string) {
	t.Helper()
	r.AwaitQueues(keyQueues, 0)
	// The broker deletes a sidecar's exclusive queue a moment after its connection has closed.
	rig.Await(t, rig.Patience, "exclusive queues to go", func() bool {
		return !slices.ContainsFunc(inventory(r), demosExclusiveQueue.MatchString)
	})
	require.Equal(t, before, inventory(r))
}

func requireDemoPassed(t *testing.T, p *rig.Process, sidecar string) string {
	t.Helper()
	out := p.Output()
	assert.Contains(t, out, sidecar)
	assert.Contains(t, out, "✓")
	assert.NotContains(t, out, "✗")
	assert.Contains(t, out, "Removed all")
	return out
}

func awaitOutput(t *testing.T, p *rig.Process, text string) {
	t.Helper()
	rig.Await(t, rig.Patience, "the output "+text, func() bool { return strings.Contains(p.Stdout(), text) || !p.Running() })
	require.Contains(t, p.Stdout(), text)
}

func TestDemoListNeedsNoBroker(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"RABBIT_CONN_STRING=", "MANAGEMENT_CONN_STRING="}
	list := r.MustRun("demo")
	for _, name := range append(lightDemos, "lazy") {
		assert.Regexp(t, `(?m)^`+name+` +\w+`, list)
	}
	requireOneLineFailure(t, r.Run("demo", "fan-out"), 2, "fanout")
	requireOneLineFailure(t, r.Run("demo", "topic", "--live"), 2, "demo qps --live")
	requireOneLineFailure(t, r.Run("demo", "--remove", "*"), 2, "--remove ID")
	requireOneLineFailure(t, r.Run("demo", "qps"), 2, "--connection")
}

func TestContractDemosWithTheirOwnSidecars(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// Someone's own queue, under the name that a demo might have chosen.
	r.Queue("demo.jobs", nil)
	p := r.Publisher()
	p.Exchange = ""
	p.PublishTo("demo.jobs", amqp.Publishing{})
	p.Flush()
	before := inventory(r)
	for names := range slices.Chunk(lightDemos, 4) {
		var demos []*rig.Process
		for _, name := range names {
			demos = append(demos, r.Launch("demo", name))
		}
		for _, demo := range demos {
			requireDemoPassed(t, demo, "as none is running")
		}
	}
	requireUntouched(t, r, before)
	assert.Equal(t, 1, r.Ready("demo.jobs"))
}

func TestContractDemosWithARunningSidecar(t *testing.T) {
	r := running(t)
	before := inventory(r)
	var demos []*rig.Process
	for _, name := range lightDemos {
		demos = append(demos, r.Launch("demo", name))
	}
	for _, demo := range demos {
		requireDemoPassed(t, demo, "the one that is running")
	}
	requireUntouched(t, r, before)
	assert.NotZero(t, ownerView(t, r).Totals.Released)
	assert.Zero(t, r.Ready(rig.DeadQueue))
}

func TestContractDemoLazy(t *testing.T) {
	alone, served := rig.New(t), rig.New(t)
	beforeAlone, own := inventory(alone), alone.Launch("demo", "lazy")
	served.Start()
	beforeServed, borrowing := inventory(served), served.Launch("demo", "lazy")

	out := requireDemoPassed(t, own, "as none is running")
	version := alone.Connect(alone.Endpoints).Properties["version"].(string)
	if strings.HasPrefix(version, "3.10.") {
		assert.Contains(t, out, version+", x-queue-mode=lazy moves messages to disk")
	} else {
		assert.Contains(t, out, version+", x-queue-mode=lazy does nothing")
	}
	assert.Regexp(t, `In the queue +[1-9][\d,]* messages, [1-9]|has not reported`, out)
	assert.Contains(t, out, "The whole broker's memory")
	requireUntouched(t, alone, beforeAlone)

	requireDemoPassed(t, borrowing, "the one that is running")
	requireUntouched(t, served, beforeServed)
	assert.Zero(t, served.Ready(rig.DeadQueue))
}

func TestDemoInterruptedLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, borrows := range map[string]bool{"its own sidecar": false, "a running sidecar": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			if borrows {
				r.Start()
			}
			before := inventory(r)
			for _, c := range []struct {
				demo, after string
				signal      syscall.Signal
			}{
				{"topic", "Sidecar", syscall.SIGHUP},
				{"direct", "qps-rate=5/s", syscall.SIGINT},
				{"delayed", "x-delay=500", syscall.SIGTERM},
			} {
				var received uint64
				if borrows {
					received = ownerView(t, r).Totals.Received
				}
				demo := r.Launch("demo", c.demo)
				awaitOutput(t, demo, c.after)
				if borrows && c.after != "Sidecar" {
					rig.Await(t, rig.Patience, "its messages", func() bool { return ownerView(t, r).Totals.Received > received })
				}
				demo.Signal(c.signal)
				requireRefusal(t, demo.Wait(), "interrupted")
				if borrows {
					totals := ownerView(t, r).Totals
					assert.Zero(t, totals.Waiting+totals.Delayed+int(totals.DeadLettered), "%s: %+v", c.demo, totals)
				}
			}
			requireUntouched(t, r, before)
		})
	}
}

func TestDemoIntoAClosedPipeLeavesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	before := inventory(r)
	r.Exec(exec.Command("sh", "-c", `"$0" demo fanout | head -n 1`, rig.Binary(t))).Output()
	requireUntouched(t, r, before)
}

func TestDemoKeepAndRemove(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	before := inventory(r)
	hint := regexp.MustCompile(`demo --remove (\w+)`).FindStringSubmatch(r.MustRun("demo", "direct", "--keep"))
	require.NotNil(t, hint)
	id := hint[1]
	assert.Equal(t, []string{"demo." + id + ".basic-mail", "demo." + id + ".premium-mail"}, r.QueueNames("demo."))
	assert.Contains(t, inventory(r), "bindings  demo."+id+".mail demo."+id+".basic-mail")

	r.MustRun("demo", "--remove", id)
	requireUntouched(t, r, before)
	r.Queue("demo.people.invoices", nil)
	requireRefusal(t, r.Run("demo", "--remove", "people"), "has nothing of a demo")
	assert.Len(t, r.QueueNames("demo."), 1)
}

func TestDemoWithAWrongOutcomeExitsOne(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// Messages expire before the late worker comes.
	r.API("PUT", "policies/{vhost}/short", map[string]any{"pattern": `^demo\.`, "apply-to": "queues", "definition": map[string]int{"message-ttl": 0}}, nil)
	before := inventory(r)
	result := r.Run("demo", "priority")
	requireRefusal(t, result, "newsletter #1 reached nobody")
	assert.Contains(t, result.Stdout, "✗")
	requireUntouched(t, r, before)
}

func TestDemoWithoutPermissionSaysWhichItNeeds(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	before := inventory(r)
	r.Sidecar = r.User(rig.Permissions{Configure: "^qps", Write: ".*", Read: ".*"}, "management")
	requireRefusal(t, r.Run("demo", "qps"), `^(demo\.|qps[._])`)
	requireUntouched(t, r, before)
}

func TestDemoAvoidsASidecarWhoseRulesCouldReachRealQueues(t *testing.T) {
	r := running(t, "--rules", ruleFile(t, "rules: [{name: copy all, then: {add: [work]}}]"))
	requireDemoPassed(t, r.Launch("demo", "fanout"), "as the running one has rules")
	assert.Zero(t, r.Ready(rig.Destination))
}

func TestDemoLiveServesTheDashboardUntilInterrupted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	before := inventory(r)
	demo := r.Launch("demo", "qps", "--live", "--listen", "127.0.0.1:0")
	awaitOutput(t, demo, "status --watch")
	response, err := http.Get(regexp.MustCompile(`http://[^\s#]+`).FindString(demo.Stdout()) + "readyz")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusOK, response.StatusCode)
	if r.Sidecar.Username() == "guest" {
		guestLink(t, demo.Stdout())
	}
	namespace := regexp.MustCompile(`--namespace (\S+)`).FindStringSubmatch(demo.Stdout())[1]
	rig.Await(t, rig.Patience, "a backlog", func() bool { return ownerView(t, r, "--namespace", namespace).Totals.Waiting > 100 })

	demo.Signal(syscall.SIGINT)
	requireDemoPassed(t, demo, "the demo's own")
	requireUntouched(t, r, before)
}
