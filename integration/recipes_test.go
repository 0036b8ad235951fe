package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// Each example on the recipes page is a file, which its first line names.
var recipeExample = regexp.MustCompile("(?s)```python\n(# (\\w+\\.py)\n.*?)```")

func recipesPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(rig.Path(t, "docs/recipes.md"))
	require.NoError(t, err)
	return string(page)
}

// kitchen is a running sidecar, and a folder with the page's examples in it.
type kitchen struct {
	*rig.Rig
	dir string
}

func newKitchen(t *testing.T) kitchen {
	t.Helper()
	k := kitchen{running(t), t.TempDir()}
	for _, example := range recipeExample.FindAllStringSubmatch(recipesPage(t), -1) {
		require.NoError(t, os.WriteFile(filepath.Join(k.dir, example[2]), []byte(example[1]), 0o600))
	}
	return k
}

func (k kitchen) python(args ...string) *rig.Process {
	cmd := exec.Command("/usr/bin/python3", args...)
	cmd.Dir = k.dir
	return k.Exec(cmd)
}

// consume declares a queue as the examples do, and consumes it.
func (k kitchen) consume(t *testing.T, queue string) *rig.Inbox {
	t.Helper()
	_, err := k.Channel().QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
	return k.Inbox(queue)
}

// recipeJob has the fields of the examples' jobs.
type recipeJob struct {
	Customer, Text string
	MaxTokens      int `json:"max_tokens"`
	// after is the time from the start of the example to the job's arrival.
	after time.Duration
}

// cook runs an example, and returns the n jobs that it sends to a queue.
func (k kitchen) cook(t *testing.T, script, queue string, n int) (jobs []recipeJob) {
	t.Helper()
	inbox, start := k.consume(t, queue), time.Now()
	k.python(script).Output()
	for _, m := range inbox.Expect(n) {
		job := recipeJob{after: m.At.Sub(start)}
		require.NoError(t, json.Unmarshal(m.Body, &job))
		jobs = append(jobs, job)
	}
	return jobs
}

func TestRecipesAreAllRun(t *testing.T) {
	page := recipesPage(t)
	var names []string
	for _, example := range recipeExample.FindAllStringSubmatch(page, -1) {
		names = append(names, example[2])
	}
	assert.Equal(t, 2*len(names), strings.Count(page, "```"), "every example begins with its file's name")
	assert.Equal(t, []string{
		"broker.py", "customers.py", "llm.py", "api_worker.py", "api_calls.py", "clicks.py", "click_writer.py", "tasks.py", "reminders.py",
	}, names, "a new example needs a test")
}

func TestRecipeALimitForEachCustomer(t *testing.T) {
	jobs := newKitchen(t).cook(t, "customers.py", "reports", 19)
	seen := map[string]int{}
	for _, job := range jobs {
		limit := map[string]rig.Limit{"acme": {Rate: 1, Burst: 1}, "globex": {Rate: 10, Burst: 5}}[job.Customer]
		seen[job.Customer]++
		assert.LessOrEqual(t, float64(seen[job.Customer]), limit.Burst+limit.Rate*job.after.Seconds(), job.Customer)
	}
	assert.Equal(t, "acme", jobs[18].Customer, "globex does not wait for acme")
}

func TestRecipeRequestsAndTokens(t *testing.T) {
	jobs := newKitchen(t).cook(t, "llm.py", "prompts", 11)
	tokens := 0
	for _, job := range jobs {
		tokens += job.MaxTokens
		assert.LessOrEqual(t, float64(tokens), 3000+84_000*job.after.Minutes())
	}
	assert.Equal(t, "acme", jobs[10].Customer, "short prompts do not wait for all the long ones")
}

func TestRecipeBatchingDatabaseWrites(t *testing.T) {
	k := newKitchen(t)
	writer := k.python("click_writer.py")
	// On a slow machine, a batch's timeout would pass while its rows are still being published.
	whilePaused(t, k.Rig, "clicks", 250, func() { k.python("clicks.py").Output() })
	awaitOutput(t, writer, "stored 250\n")
	assert.Equal(t, "stored 100\nstored 200\nstored 250\n", writer.Stdout())
}

func TestRecipeCeleryRetriesStayThrottled(t *testing.T) {
	k := newKitchen(t)
	worker := k.python("-m", "celery", "-A", "tasks", "worker", "--without-gossip", "--without-mingle", "--pool=solo", "--loglevel=info")
	worker.AwaitLog("ready.")
	start := float64(time.Now().UnixMicro()) / 1e6
	k.python("tasks.py").Output()
	worker.AwaitLogCount("succeeded", 3)

	var tries []string
	for i, try := range regexp.MustCompile(`sync acme (page \d try \d) at ([\d.]+)`).FindAllStringSubmatch(worker.Log(), -1) {
		at, err := strconv.ParseFloat(try[2], 64)
		require.NoError(t, err)
		assert.Greater(t, at-start, 0.5*float64(i), try[1])
		tries = append(tries, try[1])
	}
	var want []string
	for i := range 6 {
		want = append(want, fmt.Sprintf("page %d try %d", i/2, i%2))
	}
	assert.Equal(t, want, slices.Sorted(slices.Values(tries)))
	// Calls and retries all went through the limiter.
	awaitReleased(t, k.Rig, 6)
}

func TestRecipeCeleryKeepsItsRoutesAndFindsTheKey(t *testing.T) {
	k := newKitchen(t)
	k.Env = []string{"PYTHONPATH=" + k.dir, "PYTHONDONTWRITEBYTECODE=1", "TZ=America/Los_Angeles"}
	script := rig.Path(t, "integration/testdata/celery_routes.py")
	worker := k.python(script, "worker")
	worker.AwaitLog("ready.")
	k.python(script, "call").Output()

	want := []string{
		"decorated by mail for ann", "called by mail for bob", "routed by reports for cy", "topical by feeds/feed.new for dee",
		"keywords by celery for eve", "first by celery for fay", "second by reports for gus", "grouped by celery for hal",
		"retried by mail for ida", "retried by mail for ida", "connected by celery for jo", "due by celery for kim",
	}
	worker.AwaitLogCount(" ran: ", len(want))
	var got []string
	for _, line := range regexp.MustCompile(` ran: (.*)`).FindAllStringSubmatch(worker.Log(), -1) {
		got = append(got, line[1])
	}
	assert.ElementsMatch(t, want, got)
	awaitReleased(t, k.Rig, 12)
}

func TestRecipeLeavingTheDelayedMessagePlugin(t *testing.T) {
	jobs := newKitchen(t).cook(t, "reminders.py", "emails", 3)
	assert.Equal(t, []string{"now", "sooner", "later"}, []string{jobs[0].Text, jobs[1].Text, jobs[2].Text})
	assert.Greater(t, jobs[1].after, time.Second)
	assert.Greater(t, jobs[2].after, 3*time.Second)
}
