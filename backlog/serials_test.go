package backlog

import (
	"flag"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// checkModelSeeded tries the same cases in every run, unless -rapid.seed asks for others.
func checkModelSeeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		defer func() { require.NoError(t, seed.Set("0")) }()
	}
	rapid.Check(t, property)
}

// serialsModel is a set of serials, one by one.
type serialsModel map[uint64]bool

func (m serialsModel) add(r run) bool {
	for serial := r.first; serial < r.end; serial++ {
		if m[serial] {
			return false
		}
	}
	for serial := r.first; serial < r.end; serial++ {
		m[serial] = true
	}
	return true
}

func (m serialsModel) remove(r run) int {
	before := len(m)
	maps.DeleteFunc(m, func(serial uint64, _ bool) bool { return r.first <= serial && serial < r.end })
	return before - len(m)
}

func (m serialsModel) sorted() []uint64 { return slices.Sorted(maps.Keys(m)) }

// requireRuns also requires that no two runs could be one.
func (m serialsModel) requireRuns(t require.TestingT, s serials) {
	var want serials
	for _, serial := range m.sorted() {
		if !m[serial-1] {
			want = append(want, run{first: serial})
		}
		want[len(want)-1].end = serial + 1
	}
	require.Equal(t, want, append(serials(nil), s...))
}

func (m serialsModel) requireAhead(t require.TestingT, ahead func(serial uint64) (int, bool)) {
	sorted := m.sorted()
	for serial := range uint64(serialsSpan + 10) {
		want, present := slices.BinarySearch(sorted, serial)
		if n, found := ahead(serial); found != present || found && n != want {
			require.Failf(t, "wrong place", "%d in %v: %d, %v", serial, sorted, n, found)
		}
	}
}

// serialsSpan is small, so that runs often meet.
const serialsSpan = 40

func drawSerialsRun(t *rapid.T, shortest uint64) run {
	first := rapid.Uint64Range(1, serialsSpan).Draw(t, "first")
	return run{first, first + rapid.Uint64Range(shortest, 8).Draw(t, "length")}
}

func TestSerialsAreASet(t *testing.T) {
	checkModelSeeded(t, func(t *rapid.T) {
		var s serials
		model := serialsModel{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				r := drawSerialsRun(t, 1)
				var added bool
				s, added = s.add(r)
				require.Equal(t, model.add(r), added)
			},
			"remove": func(t *rapid.T) {
				r := drawSerialsRun(t, 0)
				var removed int
				s, removed = s.remove(r)
				require.Equal(t, model.remove(r), removed)
			},
			"": func(t *rapid.T) {
				model.requireRuns(t, s)
				model.requireAhead(t, func(serial uint64) (int, bool) { return s.ahead(serial, len(model)) })
				for n, want := range append(model.sorted(), 0) {
					require.Equal(t, want, s.nth(n))
				}
			},
		})
	})
}

func TestSerialsFarBackAreNeverPlacedAmongTheFirstRuns(t *testing.T) {
	const exactRuns = 64
	checkModelSeeded(t, func(t *rapid.T) {
		var s serials
		var total int
		for i, length := range rapid.SliceOfN(rapid.IntRange(1, 999), exactRuns+1, 200).Draw(t, "lengths") {
			s, total = append(s, run{uint64(1000 * i), uint64(1000*i + length)}), total+length
		}
		exact := 0
		for i, r := range s {
			n, found := s.ahead(r.first, total)
			require.True(t, found)
			if i <= exactRuns {
				require.Equal(t, exact, n)
			}
			require.True(t, exact <= n && n < total, "run %d has %d of %d ahead", i, n, total)
			if i < exactRuns {
				exact += int(r.end - r.first)
			}
		}
	})
}

func TestSerialsAreAStoredFormat(t *testing.T) {
	var none serials
	require.Equal(t, uint64(0xff80_0000_0000_0007), none.next(lineOf(0, false), 0, 7))
	require.Equal(t, uint64(0x0080_0000_0000_0007), none.next(lineOf(255, false), 0, 7))
	require.Equal(t, uint64(0xfe7f_ffff_ffff_fff9), none.next(lineOf(1, true), 0, 7))
}

func TestSerialsSortByPriorityAndThenByArrival(t *testing.T) {
	type arrival struct {
		priority int
		serial   uint64
	}
	checkModelSeeded(t, func(t *rapid.T) {
		lifo := rapid.Bool().Draw(t, "lifo")
		var s serials
		var line []arrival
		id, since := uint64(1<<50), uint64(0)
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				priority := rapid.SampledFrom([]int{0, 1, 254, 255}).Draw(t, "priority")
				id += rapid.Uint64Range(1, 3).Draw(t, "ids used")
				serial := s.next(lineOf(priority, lifo), since, id)
				require.Equal(t, lifo, isLIFO(serial))
				s, _ = s.add(run{serial, serial + 1})
				at := slices.IndexFunc(append(line, arrival{priority: -1}), func(a arrival) bool {
					return a.priority < priority || lifo && a.priority == priority
				})
				line = slices.Insert(line, at, arrival{priority, serial})
			},
			"leave": func(t *rapid.T) {
				if len(line) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(line)-1).Draw(t, "place")
				s, _ = s.remove(run{line[i].serial, line[i].serial + 1})
				line = slices.Delete(line, i, i+1)
			},
			"start new runs": func(*rapid.T) { since = id + 1 },
			"": func(t *rapid.T) {
				for n, a := range line {
					require.Equal(t, a.serial, s.nth(n))
				}
				require.Zero(t, s.nth(len(line)))
			},
		})
		s, removed := s.remove(run{0, math.MaxUint64})
		require.Equal(t, len(line), removed)
		require.Empty(t, s)
	})
}

func TestSerialsOfOneLineAreOneRunUntilToldOtherwise(t *testing.T) {
	for _, lifo := range []bool{false, true} {
		var s serials
		for id := uint64(100); id < 1000; id += 9 {
			since := uint64(100)
			if id >= 500 {
				since = 500
			}
			serial := s.next(lineOf(0, lifo), since, id)
			s, _ = s.add(run{serial, serial + 1})
		}
		require.Len(t, s, 2)
	}
}
