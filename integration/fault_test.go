package integration

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// The tests named TestFault… break something while traffic flows, and audit every message.
// QPS_FAULTS=full selects their long form. With -v they log each fault's outage, and the duplicates.

func fullFaults() bool { return os.Getenv("QPS_FAULTS") == "full" }

func quickOrFull[T any](quick, full T) T {
	if fullFaults() {
		return full
	}
	return quick
}

const (
	promisedFailover = 3 * time.Second
	// busyMachine is how late anything may be. The logged outages are the figures to quote.
	busyMachine = 10 * time.Second
)

// assertFailover holds the median outage to the promise. Noise can only add, so of two middle ones it takes the shorter.
func assertFailover(t *testing.T, promised time.Duration, outages ...time.Duration) {
	t.Helper()
	slices.Sort(outages)
	assert.Less(t, outages[(len(outages)-1)/2], promised, "the median of the outages %v", outages)
	assert.Less(t, slices.Max(outages), promised+busyMachine, "the longest outage")
}

// trial is a mix of traffic, the faults that it meets, and the audit.
type trial struct {
	*rig.Load
	t *testing.T
	r *rig.Rig
	// free has no limit, so its arrivals show when there is an owner. queued always has a key queue.
	free, queued *rig.Feed
	// direct goes round the sidecar, so its arrivals show when the machine or the broker held messages up.
	direct *rig.Feed
	feeds  []*rig.Feed
	limits map[string]*sharedBy
	faults []fault
	// hurried is when the limits were lifted.
	hurried time.Duration
	// reordering are the faults that are known to reorder the messages that are on their way.
	reordering []fault
	// stalls is true if the faults can hold up a message that has been released.
	stalls bool
}

type sharedBy struct {
	rig.Limit
	feeds []*rig.Feed
}

type fault struct {
	kind string
	// At mended the fault had been dealt, and whatever it stopped had stopped.
	began, mended time.Duration
}

// newTrial starts about 200 messages a second, and returns once a key has a queue.
// There must be an owner.
func newTrial(t *testing.T, r *rig.Rig, nodes ...rig.Endpoints) *trial {
	t.Helper()
	tr := &trial{Load: r.Load(nodes...), t: t, r: r, limits: map[string]*sharedBy{}}
	tr.direct = tr.feed(rig.Feed{Keys: 1, Window: 5000, Step: 1, Direct: true}, 0, "")
	tr.free = tr.feed(rig.Feed{Keys: 1, Window: 5000, Step: 1}, 0, "")
	tr.queued = tr.feed(rig.Feed{Keys: 1, Window: 1100}, 40*time.Millisecond, "")
	// A queue is made and deleted, again and again.
	tr.feed(rig.Feed{Keys: 1, Window: 1100, Waves: true}, 12*time.Millisecond, "")
	tr.feed(rig.Feed{Keys: 1, Window: 20}, 50*time.Millisecond, "")
	tr.feed(rig.Feed{Keys: 3, Window: 20}, 50*time.Millisecond, "lock")
	// Only the stored state can keep these two to their limits.
	tr.feed(rig.Feed{Keys: 1, Window: 2}, 5*time.Second, "")
	hourly := tr.feed(rig.Feed{Keys: 1, Window: 2}, time.Hour, "")
	rig.Await(t, rig.Patience, "the first messages", func() bool { return tr.Latest(hourly).At > 0 && tr.queueOf(tr.queued) != "" })
	tr.awaitFlow()
	return tr
}

// feed adds a publisher whose messages have the delay, under a lock or else under its one key.
func (tr *trial) feed(f rig.Feed, delay time.Duration, lock string) *rig.Feed {
	f.First, f.Headers = 100_000*(len(tr.feeds)+1), amqp.Table{"qps-delay": delay.Milliseconds()}
	if f.Step == 0 {
		f.Step = 500
	}
	name := rig.Key(f.First)
	if lock != "" {
		name, f.Headers["qps-delay-lock-key"] = lock, lock
	}
	if delay > 0 {
		if tr.limits[name] == nil {
			tr.limits[name] = &sharedBy{Limit: rig.Every(delay)}
		}
		tr.limits[name].feeds = append(tr.limits[name].feeds, &f)
	}
	tr.feeds = append(tr.feeds, &f)
	tr.Add(&f)
	return &f
}

// queueOf names the queue of a feed's first key, if it has one.
func (tr *trial) queueOf(f *rig.Feed) string {
	return strings.Join(tr.r.QueueNames(keyQueues+rig.Key(f.First)+"_"), "")
}

// awaitFlow waits for a message that is yet to be published, and then for one from a key queue.
func (tr *trial) awaitFlow() {
	tr.t.Helper()
	since := rig.Now()
	rig.Await(tr.t, rig.Patience, "a new message to pass through", func() bool { return tr.Latest(tr.free).Sent > since })
	since = rig.Now()
	rig.Await(tr.t, rig.Patience, "a message from a key queue", func() bool { return tr.Latest(tr.queued).At > since })
}

// suffer deals a fault, waits until traffic flows again, and returns the outage.
func (tr *trial) suffer(kind string, deal func()) time.Duration {
	tr.t.Helper()
	f := fault{kind: kind, began: rig.Now()}
	deal()
	f.mended = rig.Now()
	tr.awaitFlow()
	tr.faults = append(tr.faults, f)
	return outage(tr.Arrivals().Where(tr.free.Has), f)
}

// sufferReordering is suffer for a fault in which order is not promised.
func (tr *trial) sufferReordering(kind string, deal func()) {
	tr.t.Helper()
	tr.suffer(kind, deal)
	tr.reordering = append(tr.reordering, tr.faults[len(tr.faults)-1])
}

// outage is the longest silence of a key with no limit, from a fault until it has caught up.
func outage(free rig.Arrivals, f fault) (longest time.Duration) {
	last := f.began
	for _, a := range free {
		if a.At > last {
			longest, last = max(longest, a.At-last), a.At
		}
		if a.Sent > f.mended {
			break
		}
	}
	return longest
}

// hurry lifts the limits, so that backlogs end soon.
func (tr *trial) hurry() {
	tr.t.Helper()
	if tr.hurried != 0 {
		return
	}
	tr.hurried = rig.Now()
	for name := range tr.limits {
		hurry(tr.t, tr.r, name)
	}
}

// audit ends the traffic, requires that nothing was lost, out of order or over a limit, and returns the duplicates.
func (tr *trial) audit() (duplicates int) {
	tr.t.Helper()
	for _, f := range tr.feeds {
		tr.Resize(f, 0)
	}
	tr.hurry()
	got, prompt := tr.Drain(), tr.Prompt()
	if tr.t.Failed() {
		// What is still in a queue is stranded, not lost.
		tr.t.Logf("queues: %+v", slices.DeleteFunc(tr.r.Queues(), func(q rig.QueueInfo) bool { return q.Messages == 0 }))
	}
	jitter := rig.Jitter + tr.worstHiccup(got.Where(tr.direct.Has))
	for name, limit := range tr.limits {
		limited := prompt.Where(func(a rig.Arrival) bool {
			return a.At < tr.hurried && slices.ContainsFunc(limit.feeds, func(f *rig.Feed) bool { return f.Has(a) })
		})
		if tr.stalls {
			tr.backdate(limited, limit.Limit)
		}
		assert.NotEmpty(tr.t, limited, "arrivals under %s", name)
		assert.Zero(tr.t, limited.Excess(limit.Limit, jitter), "messages over the limit of %s, %+v, with %v of jitter", name, limit.Limit, jitter)
	}
	promised := got.Where(func(a rig.Arrival) bool { return !tr.direct.Has(a) && !met(tr.reordering, a) })
	for key, arrivals := range promised.ByKey() {
		assert.Zero(tr.t, arrivals.Audit(0).Reordered, "messages of key %d out of order", key)
	}
	assert.Zero(tr.t, tr.r.Ready(rig.DeadQueue), "dead letters")
	tr.report(got)
	return got.Audit(0).Duplicates
}

// worstHiccup measures how long the machine held messages up on their way to the consumer:
// the longest silence of the feed that goes round the sidecar, other than the faults' outages.
func (tr *trial) worstHiccup(direct rig.Arrivals) (worst time.Duration) {
	for i := 1; i < len(direct) && direct[i-1].At < tr.hurried; i++ {
		silence := rig.Arrival{Sent: direct[i-1].At, At: direct[i].At}
		if length := silence.At - silence.Sent; length < time.Second || !met(tr.faults, silence) {
			worst = max(worst, length)
		}
	}
	return worst
}

// backdate allows for the one burst that a stall may hold up: a limit's first arrival
// after each fault is dated to when, within the fault, it could first have been released.
func (tr *trial) backdate(arrivals rig.Arrivals, limit rig.Limit) {
	for _, f := range tr.faults {
		if i := slices.IndexFunc(arrivals, func(a rig.Arrival) bool { return a.At > f.began }); i > 0 {
			due := arrivals[i-1].At + time.Duration(float64(time.Second)/limit.Rate)
			arrivals[i].At = min(arrivals[i].At, max(due, f.began))
		}
	}
}

// met reports whether a message was on its way during a fault.
func met(faults []fault, a rig.Arrival) bool {
	return slices.ContainsFunc(faults, func(f fault) bool { return a.Sent < f.mended && a.At > f.began })
}

func (tr *trial) report(got rig.Arrivals) {
	tr.t.Helper()
	free, outages := got.Where(tr.free.Has), map[string][]time.Duration{}
	for _, f := range tr.faults {
		outages[f.kind] = append(outages[f.kind], outage(free, f).Round(10*time.Millisecond))
	}
	for _, kind := range slices.Sorted(maps.Keys(outages)) {
		each := slices.Sorted(slices.Values(outages[kind]))
		tr.t.Logf("%s, %d time(s): outage least %v, median %v, most %v", kind, len(each), each[0], each[len(each)/2], each[len(each)-1])
	}
	audit := got.Audit(0)
	tr.t.Logf("%d messages, %d duplicates, %d out of order", len(got)-audit.Duplicates, audit.Duplicates, audit.Reordered)
}

// pair is an owner and a standby.
type pair struct {
	r              *rig.Rig
	owner, standby *rig.Process
}

func startPair(r *rig.Rig) *pair { return &pair{r, r.Start(), r.Standby()} }

// replace ends the owner, and starts a standby behind its successor.
func (p *pair) replace(end func(*rig.Process)) {
	end(p.owner)
	p.owner, p.standby = p.standby, p.r.Standby()
}

func (p *pair) killOwner() { p.replace((*rig.Process).Kill) }

// faultQueueTypes leaves quorum queues to the cluster's test in the quick form.
func faultQueueTypes() []string {
	return quickOrFull([]string{"classic"}, []string{"classic", "quorum"})
}

// onQueueTypes runs a fault test on each, in parallel.
func onQueueTypes(t *testing.T, test func(t *testing.T, r *rig.Rig)) {
	t.Helper()
	onEachOf(t, faultQueueTypes(), test)
}

// onBothQueueTypes is for a parallel test that depends on the type of queue, but not on the broker's version.
func onBothQueueTypes(t *testing.T, test func(t *testing.T, r *rig.Rig)) {
	t.Helper()
	t.Parallel()
	onEachOf(t, []string{"classic", "quorum"}, test)
}

func onEachOf(t *testing.T, queueTypes []string, test func(t *testing.T, r *rig.Rig)) {
	t.Helper()
	for _, queueType := range queueTypes {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Env = []string{"QPS_QUEUE_TYPE=" + queueType}
			test(t, r)
		})
	}
}

// findOwner finds out which is the owner, after a fault that both have survived.
func (p *pair) findOwner(t *testing.T) *rig.Process {
	t.Helper()
	var status rig.Result
	rig.Await(t, rig.Patience, "an owner", func() bool {
		status = p.r.Run("status", "--json")
		return status.Code == 0
	})
	if jsonLines[admin.Status](t, status.Stdout)[0].Owner.PID != p.owner.PID() {
		p.owner, p.standby = p.standby, p.owner
	}
	return p.owner
}
