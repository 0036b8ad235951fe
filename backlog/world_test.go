package backlog_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
	"github.com/rabbit-qps/rabbit-qps/shovel/state"
)

const epoch = qps.Time(1_800_000_000 * time.Second)

// job is a message as its publisher sent it.
type job struct {
	id    int
	spec  header.Spec
	bytes int
	ttl   time.Duration
	sent  qps.Time
	// joined is 0 until it is read. purged is true if a purge may have taken it.
	joined qps.Time
	purged bool
}

// content is one reading of a job.
type content struct {
	*job
	request qps.Message
}

var zeros = make([]byte, 16<<20)

func (j *job) read(joined, expires qps.Time) *content {
	return &content{j, qps.Message{Spec: j.spec, Joined: joined, Expires: expires, Bytes: 500 + j.bytes}}
}

func (c *content) Request() *qps.Message { return &c.request }

func (c *content) Encode(buffer []byte) backlog.Payload {
	return backlog.Payload{Head: binary.BigEndian.AppendUint32(buffer, uint32(c.id)), Body: zeros[:c.bytes]}
}

type delivery struct {
	// at is when it was released, or when a stalled broker took it.
	at   qps.Time
	jobs []*job
}

type storedPage struct {
	backlog.Page
	// reader has it unacknowledged.
	reader *backlog.Read
}

type events = heap.Heap[qps.Time, func()]

// world is a broker and an owner's loop in simulated time. The broker does what
// effects ask after random delays, timers fire late, and the owner can crash between any two steps.
type world struct {
	t      require.TestingT
	random *rand.Rand
	tuning backlog.Tuning
	now    qps.Time
	// lateness bounds how late a timer is, latency how slow the broker is, and stateLatency how slow at storing state.
	lateness, latency, stateLatency time.Duration
	// readTime is how long each message takes to come from ingress.
	readTime time.Duration
	prefetch int
	// maxStay stands for a policy that expires pages.
	maxStay time.Duration
	// These make the broker misbehave.
	refuses      func(*job) bool
	refusesPage  func(backlog.Queue) bool
	refusesQueue bool
	// cutOff makes key queues unreachable for the next owner.
	cutOff       bool
	silent       func(*job) bool
	stalledUntil qps.Time
	// crashAfter, if above 0, counts down the broker's answers until a crash.
	crashAfter int

	// script outlives a crash.
	script events
	ties   uint64
	owner

	ingress []*job
	queues  map[backlog.Queue][]*storedPage
	records [][]byte
	// commands are given again until they have been stored.
	commands []*command
	// ready is the destination's length. If working, it falls after each count.
	ready   int
	working bool

	sent       []*job
	deliveries []delivery
	// These sum up the run.
	expired, declared, parks, pagesWritten, bytesWritten, stateBytes, mostReady, mostBytes, mostQueues, crashes int
}

// owner is all that a crash takes.
type owner struct {
	b       *backlog.Backlog
	journal *state.Journal
	answers events
	next    qps.Time
	// unacked are the first of ingress, and since says when each was read.
	unacked   int
	since     map[int]qps.Time
	nextRead  qps.Time
	compacted qps.Time
	// last keeps the order of each of the broker's channels.
	last map[string]qps.Time

	gatedReleases state.Gate[delayedRelease]
	gatedAcks     state.Gate[*backlog.Read]
	gatedDeletes  state.Gate[backlog.Queue]
	gatedCommands state.Gate[*command]
}

type delayedRelease struct {
	*backlog.Release
	at qps.Time
}

type command struct {
	do    func()
	given bool
}

func newWorld(t require.TestingT, seed uint64, tuning backlog.Tuning) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), tuning: tuning, now: epoch.Add(-time.Second),
		lateness: 2 * time.Millisecond, latency: time.Millisecond, stateLatency: time.Millisecond, prefetch: 2000,
		queues: map[backlog.Queue][]*storedPage{},
	}
	w.takeOver()
	return w
}

// cramped reaches every path with a few messages.
func cramped() backlog.Tuning {
	return backlog.Tuning{CacheBytes: 40_000, PageBytes: 2000, ReadBytes: 8000, Deep: 8, MaxKeyQueues: 2}
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func (w *world) schedule(on *events, at qps.Time, f func()) {
	w.ties++
	on.Put(&heap.Item[qps.Time, func()]{Value: f, Rank: at, Tie: w.ties})
}

// at runs f that long after the epoch.
func (w *world) at(d time.Duration, f func()) { w.schedule(&w.script, epoch.Add(d), f) }

// after runs f within the latency, and after all that went before on the same channel.
func (w *world) after(channel string, latency time.Duration, f func()) {
	w.last[channel] = max(w.last[channel], w.now.Add(w.upTo(latency)))
	w.schedule(&w.answers, w.last[channel], f)
}

// request has the broker act, and later answer.
func (w *world) request(channel string, latency time.Duration, act, answer func()) {
	w.after(channel, latency, func() {
		act()
		w.after(channel+" answers", latency, answer)
	})
}

// send publishes count messages at a time, and returns the last.
func (w *world) send(at time.Duration, count int, priority uint8, headers amqp.Table) (last *job) {
	return w.sendTo("work", at, count, priority, headers)
}

func (w *world) sendTo(queue string, at time.Duration, count int, priority uint8, headers amqp.Table) (last *job) {
	spec, err := header.Read(headers, nil, priority, queue)
	require.NoError(w.t, err)
	for range count {
		j := &job{spec: spec, bytes: 100, ttl: -1}
		w.at(at, func() {
			j.id, j.sent = len(w.sent), w.now
			w.sent, w.ingress = append(w.sent, j), append(w.ingress, j)
		})
		last = j
	}
	return last
}

// command runs do at a time, or as soon after it as the owner has read all that waits.
func (w *world) command(at time.Duration, do func()) {
	w.at(at, func() { w.commands = append(w.commands, &command{do: do}) })
}

func (w *world) steer(at time.Duration, name string, change qps.Command) {
	w.command(at, func() { w.b.Steer(name, change) })
}

func (w *world) purge(key string) int {
	for _, j := range w.sent {
		j.purged = j.purged || j.spec.Key == key && j.joined != 0
	}
	return w.b.Purge(key)
}

// crash replaces the owner as the service does: all that was unacknowledged is
// requeued, and the new one waits for small debts to settle.
func (w *world) crash() {
	w.crashes++
	w.now = w.now.Add(time.Second)
	w.takeOver()
}

// stop replaces the owner after a clean stop.
func (w *world) stop() { w.b.Stop() }

func (w *world) moment() state.Moment { return state.Moment{Steady: w.now, Wall: w.now} }

func (w *world) takeOver() {
	w.owner = owner{next: w.now, since: map[int]qps.Time{}, last: map[string]qps.Time{}}
	w.b = backlog.New(w.tuning, func(e *backlog.Entry) backlog.Content {
		j := w.sent[binary.BigEndian.Uint32(e.Head)]
		if !bytes.Equal(e.Body, zeros[:j.bytes]) || e.Key != j.spec.Key {
			require.Fail(w.t, "an entry has changed")
		}
		return j.read(e.Joined, e.Expires)
	}, w.now, w.now.Add(qps.Settling))
	journal, found, err := state.Open(w.b, slices.Clone(w.records), w.moment(), w.tuning.PageBytes)
	require.NoError(w.t, err)
	w.journal = journal
	for _, id := range slices.SortedFunc(maps.Keys(w.queues), func(a, b backlog.Queue) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Generation, b.Generation))
	}) {
		for _, p := range w.queues[id] {
			p.reader = nil
		}
		switch {
		case id.Key == "" || slices.ContainsFunc(found.KeyQueues, func(q backlog.KeyQueue) bool { return q.Key == id.Key }):
		case len(w.queues[id]) == 0:
			defer w.b.FoundEmpty(id)
		default:
			found.KeyQueues = append(found.KeyQueues, backlog.KeyQueue{Queue: id, Largest: len(zeros)})
		}
	}
	for _, c := range w.commands {
		c.given = false
	}
	for i := range found.KeyQueues {
		found.KeyQueues[i].Unreachable = w.cutOff
	}
	w.b.Recover(found.Summary, found.Trusted)
}

// run goes on until nothing is left to happen, and checks that nothing is left behind.
func (w *world) run() {
	w.runUntil(qps.Never)
	for range 3 {
		w.now = w.now.Add(time.Hour)
		w.next = w.now
		w.runUntil(qps.Never)
	}
	require.Empty(w.t, w.ingress, "left in ingress")
	require.Equal(w.t, backlog.Totals{}, w.b.Totals(), w.describe())
	for id, pages := range w.queues {
		require.True(w.t, id.Key == "" && len(pages) == 0, "%+v is left with %d pages", id, len(pages))
	}
	if controls, _ := w.b.SnapshotSize(); controls == 0 {
		require.Empty(w.t, w.records, "state left")
	}
}

func (w *world) runUntil(end qps.Time) {
	for turns := 0; ; turns++ {
		if turns > 300_000+300*len(w.sent) {
			require.Fail(w.t, "the backlog spins", w.describe())
		}
		next := w.next
		if next > w.now {
			next = next.Add(w.upTo(w.lateness))
		}
		for _, pending := range []events{w.script, w.answers} {
			if len(pending) > 0 {
				next = min(next, pending[0].Rank)
			}
		}
		if w.mayRead() {
			next = min(next, w.nextRead)
		}
		if next >= end {
			return
		}
		w.now = max(w.now, next)
		w.turn()
	}
}

func (w *world) mayRead() bool {
	return w.unacked < min(len(w.ingress), w.prefetch) && w.b.Accepting()
}

func (w *world) turn() {
	for _, pending := range []*events{&w.answers, &w.script} {
		for len(*pending) > 0 && (*pending)[0].Rank <= w.now {
			e := (*pending)[0]
			pending.Remove(e)
			w.b.SetTime(w.now)
			if e.Value(); pending == &w.answers && w.crashAfter > 0 {
				if w.crashAfter--; w.crashAfter == 0 {
					w.crash()
				}
			}
		}
	}
	w.b.SetTime(w.now)
	w.b.SetConditions(backlog.Conditions{Prefetch: w.prefetch, MaxStay: w.maxStay / 4})
	var given []*command
	for _, c := range w.commands {
		if !c.given && w.b.Recovered() && !w.b.Stopping() {
			c.do()
			c.given, given = true, append(given, c)
		}
	}
	for ; w.mayRead() && w.nextRead <= w.now; w.unacked++ {
		j := w.ingress[w.unacked]
		w.nextRead, w.since[j.id], j.joined = w.now.Add(w.readTime), w.now, w.now.Add(j.spec.Delay)
		w.b.Arrive(j.read(0, 0), backlog.Receipt{Tag: uint64(j.id)}, j.ttl)
	}
	effects, next := w.b.Advance()
	w.carryOut(effects)
	w.gatedCommands.Add(w.journal, given...)
	if w.b.Recovered() && w.now.Sub(w.compacted) >= time.Second {
		w.compacted = w.now
		w.journal.Compact(w.moment())
		w.mostBytes = max(w.mostBytes, w.b.Totals().Bytes)
	}
	w.next = min(next, w.storeState())
	if w.b.Stopping() && !w.b.Busy() && w.journal.Stored(w.journal.Await()) && len(w.answers) == 0 {
		w.takeOver()
	}
}

func (w *world) carryOut(e *backlog.Effects) {
	if e.Fault != nil || e.Strays > 0 {
		require.Fail(w.t, "a page is lost or unreadable", e.Fault)
	}
	w.journal.Append(e.Changes, e.SummaryChanged)
	w.expired, w.parks = w.expired+e.Expired, w.parks+e.Parked
	for _, r := range e.Releases {
		if r.AwaitsState {
			w.gatedReleases.Add(w.journal, delayedRelease{r, w.now})
		} else {
			w.release(r, w.now)
		}
	}
	for _, write := range e.Writes {
		w.write(write)
	}
	for _, r := range e.Reads {
		w.read(r)
	}
	for _, receipt := range e.Done {
		w.acknowledge(int(receipt.Tag))
	}
	w.gatedAcks.Add(w.journal, e.Acks...)
	w.gatedDeletes.Add(w.journal, e.Deletes...)
	for _, id := range e.Declares {
		made := !w.refusesQueue
		w.request("api", w.latency, func() {
			if made {
				w.declared++
				w.queues[id] = w.queues[id][:len(w.queues[id]):len(w.queues[id])]
				w.mostQueues = max(w.mostQueues, w.b.Totals().KeyQueues)
			}
		}, func() { w.b.Declared(id, made) })
	}
	for _, p := range e.Probes {
		var ready int
		w.request("probes", w.latency, func() {
			if ready = w.ready; w.working {
				w.ready = w.random.IntN(ready + 1)
			}
		}, func() { w.b.Probed(p.Queue, ready) })
	}
}

func (w *world) storeState() qps.Time {
	bodies, next := w.journal.Next(w.moment())
	for _, body := range bodies {
		w.stateBytes += len(body)
		w.request("state", w.stateLatency, func() { w.records = append(w.records, body) }, w.journal.Confirmed)
	}
	if n := w.journal.TakeSuperseded(); n > 0 {
		w.request("compaction", w.latency, func() { w.records = w.records[n:] }, w.journal.Removed)
	}
	for r := range w.gatedReleases.Open(w.journal) {
		w.release(r.Release, r.at)
	}
	for r := range w.gatedAcks.Open(w.journal) {
		// Nothing answers an acknowledgement, so the owner may go on before the broker has it.
		w.after("pages", w.latency, func() {
			w.queues[r.From] = slices.DeleteFunc(w.queues[r.From], func(p *storedPage) bool { return p.reader == r })
		})
		w.after("acks", 0, func() { w.b.Acked(r) })
	}
	for id := range w.gatedDeletes.Open(w.journal) {
		w.request("pages", w.latency, func() { delete(w.queues, id) }, func() { w.b.Deleted(id, true, false) })
	}
	for c := range w.gatedCommands.Open(w.journal) {
		w.commands = slices.DeleteFunc(w.commands, func(other *command) bool { return other == c })
	}
	return next
}

func (w *world) acknowledge(id int) {
	since, unacked := w.since[id]
	if !unacked || w.refusesPage == nil && w.now.Sub(since) > 2*time.Second+8*w.latency {
		require.Fail(w.t, "acknowledged twice, or late", "message %d, after %v", id, w.now.Sub(since))
	}
	delete(w.since, id)
	w.after("ingress", w.latency, func() {
		at := slices.Index(w.ingress, w.sent[id])
		copy(w.ingress[1:], w.ingress[:at])
		w.ingress, w.unacked = w.ingress[1:], w.unacked-1
	})
}

func (w *world) release(r *backlog.Release, at qps.Time) {
	jobs := make([]*job, r.Len())
	for i := range jobs {
		jobs[i] = r.Content(i).(*content).job
	}
	if w.silent != nil && w.silent(jobs[0]) {
		return
	}
	refused, outcome := make([]bool, len(jobs)), qps.Taken
	w.last["releases"] = max(w.last["releases"], w.stalledUntil)
	w.request("releases", w.latency, func() {
		var taken []*job
		for i, j := range jobs {
			if refused[i] = w.refuses != nil && w.refuses(j); !refused[i] {
				taken = append(taken, j)
			}
		}
		if outcome = qps.Refused; len(taken) > 0 {
			w.deliveries = append(w.deliveries, delivery{max(at, min(w.now, w.stalledUntil)), taken})
			w.ready += len(taken)
			w.mostReady, outcome = max(w.mostReady, w.ready), qps.SomeMessagesRefused
		}
		if len(taken) == len(jobs) {
			outcome = qps.Taken
		}
	}, func() { w.b.Confirmed(r, outcome, func(i int) bool { return refused[i] }) })
}

func (w *world) write(write *backlog.Write) {
	to, page, stored := write.To, write.Page, false
	w.pagesWritten++
	w.bytesWritten += len(page.Data) + len(page.Body)
	// Pages for different queues can be stored in any order.
	w.request(fmt.Sprint(to), w.latency, func() {
		if _, exists := w.queues[to]; !exists && to.Key != "" {
			require.Fail(w.t, "written to a queue that does not exist")
		}
		if stored = w.refusesPage == nil || !w.refusesPage(to); stored {
			w.queues[to] = append(w.queues[to], &storedPage{Page: page})
		}
	}, func() { w.b.Written(write, stored) })
}

func (w *world) read(r *backlog.Read) {
	var pages []backlog.Page
	w.request("pages", w.latency, func() {
		for _, p := range w.queues[r.From] {
			if len(pages) == r.Pages {
				break
			}
			if p.reader == nil {
				p.reader, pages = r, append(pages, p.Page)
			}
		}
	}, func() { w.b.Loaded(r, pages) })
}

// describe says where a run has got to.
func (w *world) describe() string {
	text := fmt.Sprintf("at %v, with %d answers to come, %d of %d delivered and %+v", w.now.Sub(epoch), len(w.answers), len(w.deliveries), len(w.sent), w.b.Totals())
	reports, _ := w.b.Largest("", 3)
	for _, r := range reports {
		text += fmt.Sprintf("; %d of %q wait on %q", r.Waiting, r.Name, r.WaitsOn)
	}
	return text
}
