package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const testRecordBytes = 4096

// writer carries out what a Journal decides, on a list of bodies.
type writer struct {
	*Journal
	t   *testing.T
	now Moment
	// queue is what is stored, and bytesWritten all that ever was.
	queue        [][]byte
	bytesWritten int
}

func openWriter(t *testing.T, now Moment, queue [][]byte) (*writer, Found) {
	t.Helper()
	j, found, err := Open(newBacklog(now), slices.Clone(queue), now, testRecordBytes)
	require.NoError(t, err)
	return &writer{Journal: j, t: t, now: now, queue: slices.Clone(queue)}, found
}

func newWriter(t *testing.T) *writer {
	w, _ := openWriter(t, atNoon, nil)
	return w
}

func (w *writer) wait(d time.Duration) {
	w.now = Moment{w.now.Steady.Add(d), w.now.Wall.Add(d)}
	w.source.SetTime(w.now.Steady)
}

func (w *writer) change(s qps.State) {
	w.source.Restore(backlog.State{State: s})
	w.Append(backlog.State{State: s}, false)
}

// override gives each of so many keys the interval.
func (w *writer) override(keys int, interval float64) {
	var s qps.State
	for i := range keys {
		s.Controls = append(s.Controls, qps.Control{Name: fmt.Sprintf("key %06d", i), Steering: qps.Steering{Override: header.Pace{Interval: interval, Burst: 1}}})
	}
	w.change(s)
}

// step does one write and any removal, and reports whether there was either.
func (w *writer) step() bool {
	bodies, _ := w.Next(w.now)
	for _, body := range bodies {
		w.queue, w.bytesWritten = append(w.queue, body), w.bytesWritten+len(body)
		w.Confirmed()
	}
	superseded := w.TakeSuperseded()
	if superseded > 0 {
		for n := superseded; n > 0 && len(w.queue) > 0 && numberOf(w.queue[0]) < w.FirstKept(); n-- {
			w.queue = w.queue[1:]
		}
		w.Removed()
	}
	return len(bodies)+superseded > 0
}

// tick is a second of an owner's life.
func (w *writer) tick() {
	w.wait(time.Second)
	for w.Compact(w.now); w.step(); {
	}
}

func (w *writer) storedBytes() int { return len(slices.Concat(w.queue...)) }

func contentOf(b *backlog.Backlog) (map[uint64]qps.Time, map[string]qps.Steering) {
	all, debts, controls := snapshot(b), map[uint64]qps.Time{}, map[string]qps.Steering{}
	for _, d := range all.Debts {
		debts[d.Limit] = d.Until
	}
	for _, c := range all.Controls {
		controls[c.Name] = c.Steering
	}
	return debts, controls
}

// requireRestored has a new owner read the bodies.
func (w *writer) requireRestored(bodies [][]byte) {
	w.t.Helper()
	next, found := openWriter(w.t, w.now, bodies)
	require.Zero(w.t, found.Unreadable)
	wantDebts, wantControls := contentOf(w.source)
	debts, controls := contentOf(next.source)
	require.Equal(w.t, wantDebts, debts)
	require.Equal(w.t, wantControls, controls)
}

func TestLaterRecordsWinInAnyOrder(t *testing.T) {
	random, w := rand.New(rand.NewPCG(1, 2)), newWriter(t)
	for round := range 300 {
		// A later debt may be shorter, and a later override may be none.
		w.change(qps.State{Debts: []qps.Debt{{Limit: random.Uint64N(20), Until: w.now.Steady.Add(time.Duration(1+random.IntN(9)) * time.Hour)}}})
		w.override(random.IntN(200), float64(random.IntN(3)))
		if w.tick(); round%50 == 0 {
			w, _ = openWriter(t, w.now, w.queue)
			continue
		}
		shuffled := slices.Clone(w.queue)
		random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		w.requireRestored(shuffled)
	}
}

func TestTheNewestSummaryCountsAndOtherMessagesAreCounted(t *testing.T) {
	older, newer := sample(), Record{Number: 8, Summary: backlog.Summary{LastID: 1 << 51}}
	_, found := openWriter(t, atNoon, [][]byte{encodeWhole(newer, atNoon), {}, encodeWhole(older, atNoon), {format, 0}, {1}})
	require.Equal(t, Found{Summary: newer.Summary, Trusted: true, Unreadable: 3, PurgedAt: map[string]qps.Time{}}, found)
}

func TestFormat1IsWrittenAgainAsFormat2(t *testing.T) {
	old := readSample(t, "format1.bin")
	w, _ := openWriter(t, atNoon, [][]byte{old})
	w.tick()
	require.NotContains(t, w.queue, old)
	w.requireRestored(w.queue)

	// A crash can leave both, and then the first release's is the older.
	w.change(qps.State{Controls: []qps.Control{{Name: "acme \xff"}, {Name: "acme \xff", Shared: true}}})
	w.tick()
	w.requireRestored(append(w.queue, old))
}

func TestNothingIsLostAtAnyStepOfACompaction(t *testing.T) {
	first := newWriter(t)
	first.override(2*snapshotItems+100, 1)
	first.tick()
	w, _ := openWriter(t, first.now, first.queue)
	w.Compact(w.now)
	steps := 0
	for ; steps == 0 || w.part >= 0; steps++ {
		w.override(500, float64(2+steps))
		w.step()
		w.requireRestored(w.queue)
	}
	require.Greater(t, steps, 1)
	require.NotContains(t, w.queue, first.queue[len(first.queue)-1])
}

func TestCompactionIsInProportionToChange(t *testing.T) {
	const keys, changedEachSecond, seconds = 5000, 50, 600
	w := newWriter(t)
	w.override(keys, 1)
	w.tick()
	whole := w.bytesWritten
	for range seconds {
		w.tick()
	}
	require.Equal(t, whole, w.bytesWritten, "with no change, nothing is written")

	for second := range seconds {
		w.override(changedEachSecond, float64(2+second))
		w.tick()
		require.Less(t, w.storedBytes(), whole*5/2)
	}
	changed := whole * changedEachSecond * seconds / keys
	require.Less(t, w.bytesWritten-whole, changed*5/2)
	w.requireRestored(w.queue)

	w.override(keys, 0)
	for range 2 * compactEvery / time.Second {
		w.tick()
	}
	require.Empty(t, w.queue, "with nothing to keep, nothing is kept")
}

func TestAStepOfTheWallClockHasAllWrittenAgain(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		w := newWriter(t)
		w.override(100, 1)
		w.change(qps.State{Debts: []qps.Debt{{Limit: 1, Until: noon.Add(10 * time.Minute)}}})
		w.tick()
		w.now.Wall = w.now.Wall.Add(step)
		w.tick()
		w.wait(time.Minute)
		w.requireRestored(w.queue)
	}
}

func TestAPurgeIsNoticedAndMadeGood(t *testing.T) {
	for _, writesMeanwhile := range []bool{false, true} {
		w := newWriter(t)
		w.override(1000, 1)
		w.tick()
		mark := w.Mark()
		require.False(t, w.Counted(mark, len(w.queue)))
		if w.queue = nil; writesMeanwhile {
			w.override(1, 2)
			w.tick()
		}
		require.True(t, w.Counted(mark, len(w.queue)))
		w.tick()
		w.requireRestored(w.queue)
		require.False(t, w.Counted(w.Mark(), len(w.queue)))
	}
}

func TestACompactionIsNotTakenForAPurge(t *testing.T) {
	w := newWriter(t)
	for range 5 {
		w.override(100, 1)
		w.wait(time.Second)
		w.step()
	}
	before := w.Mark()
	w.Compact(w.now)
	during := w.Mark()
	w.tick()
	require.Less(t, len(w.queue), before.Records)
	require.False(t, w.Counted(before, len(w.queue)))
	require.False(t, w.Counted(during, len(w.queue)))
}

func TestChangesGatherUnlessSomethingAwaitsThem(t *testing.T) {
	w := newWriter(t)
	w.Append(backlog.State{}, false)
	require.False(t, w.step())
	w.Append(backlog.State{}, true)
	require.True(t, w.step())

	w.override(1, 1)
	w.override(2, 2)
	bodies, next := w.Next(w.now)
	require.Empty(t, bodies)
	require.Equal(t, w.now.Steady.Add(lazily), next)
	version := w.Await()
	require.False(t, w.Stored(version))
	require.True(t, w.step())
	require.True(t, w.Stored(version))
	require.Len(t, w.queue, 2)
}

func TestGateOpensInOrderOnceEveryRecordIsConfirmed(t *testing.T) {
	w := newWriter(t)
	var gate Gate[string]
	opened := func() []string { return slices.Collect(gate.Open(w.Journal)) }
	gate.Add(w.Journal, "free")
	require.Equal(t, []string{"free"}, opened())

	w.override(1000, 1)
	gate.Add(w.Journal, "a", "b")
	bodies, _ := w.Next(w.now)
	require.Greater(t, len(bodies), 1)
	gate.Add(w.Journal, "c")
	w.override(1, 2)
	gate.Add(w.Journal, "later")
	for range bodies {
		require.False(t, w.step(), "one write is under way at a time")
		require.Empty(t, opened())
		w.Confirmed()
	}
	for item := range gate.Open(w.Journal) {
		require.Equal(t, "a", item)
		break
	}
	require.Equal(t, []string{"b", "c"}, opened())
	require.True(t, w.step())
	require.Equal(t, []string{"later"}, opened())
}

func TestAPurgeAmidWritesLosesNothingForLong(t *testing.T) {
	const writesEachSecond = int(time.Second / lazily)
	w := newWriter(t)
	w.override(1, 1)
	w.tick()
	w.queue = nil
	for second := range 60 {
		// The owner takes a mark each second, and the queue is counted at some time after it.
		mark := w.Mark()
		w.Compact(w.now)
		for i := range writesEachSecond {
			w.wait(lazily)
			w.change(qps.State{Debts: []qps.Debt{{Limit: 1, Until: w.now.Steady.Add(time.Hour)}}})
			if w.step(); i == writesEachSecond/2 && second%2 == 0 {
				w.Counted(mark, len(w.queue))
			}
		}
	}
	w.requireRestored(w.queue)
}
