package state

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const noon = qps.Time(1_800_000_000 * time.Second)

// atNoon is a moment at which both clocks agree.
var atNoon = Moment{noon, noon}

// sample is what testdata/format2.bin holds, written atNoon. Never edit either.
func sample() Record {
	return Record{
		Number: 7,
		Summary: backlog.Summary{LastID: 1 << 50, Largest: 1 << 20, Importing: true, KeyQueues: []backlog.KeyQueue{
			{Queue: backlog.Queue{Key: "deep \xff", Generation: 1_800_000_000_000}, First: 1<<63 + 5, End: 1<<63 + 900, Largest: 300_000},
		}},
		State: backlog.State{
			State: qps.State{
				Debts: []qps.Debt{{Limit: 0x0123456789abcdef, Until: noon.Add(time.Hour)}},
				Controls: []qps.Control{
					{Name: "acme \xff", Steering: qps.Steering{PausedUntil: qps.Never, Override: header.Pace{Interval: 6e9, Burst: 2.5}}},
					{Name: "OpenAI", Shared: true, Steering: qps.Steering{HeldUntil: noon.Add(30 * time.Second)}},
				},
			},
			Parked: []uint64{1<<64 - 1, 2}, Done: []uint64{3, 1 << 49}, Purges: []backlog.Purge{{Key: "gone", LastID: 1 << 48}},
		},
	}
}

func encodeWhole(r Record, now Moment) []byte { return r.Encode(now, 1<<30) }

func readSample(t *testing.T, name string) []byte {
	t.Helper()
	body, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return body
}

func newBacklog(now Moment) *backlog.Backlog {
	return backlog.New(backlog.DefaultTuning(), nil, now.Steady, now.Steady)
}

func snapshot(b *backlog.Backlog) (all backlog.State) {
	for part := range qps.Parts {
		all.Append(b.Snapshot(part))
	}
	return all
}

func TestFormat1Opens(t *testing.T) {
	now := Moment{noon.Add(time.Second), noon.Add(time.Second)}
	b := newBacklog(now)
	_, found, err := Open(b, [][]byte{readSample(t, "format1.bin")}, now, 1<<20)
	require.NoError(t, err)
	require.Equal(t, Found{PurgedAt: map[string]qps.Time{"acme \xff": 0, "openai": noon}}, found)

	acme, openai := sample().Controls[0].Steering, sample().Controls[1].Steering
	restored := snapshot(b)
	require.Equal(t, sample().Debts, restored.Debts)
	require.ElementsMatch(t, []qps.Control{
		{Name: "acme \xff", Steering: acme}, {Name: "acme \xff", Shared: true, Steering: acme},
		{Name: "openai", Steering: openai}, {Name: "openai", Shared: true, Steering: openai},
	}, restored.Controls)
}

func TestFormat2OpensAndIsWhatIsWritten(t *testing.T) {
	body := readSample(t, "format2.bin")
	record, err := Decode(body, Moment{noon.Add(time.Minute), noon.Add(time.Minute)})
	require.NoError(t, err)
	require.Equal(t, sample(), record)
	require.Equal(t, body, encodeWhole(sample(), atNoon))
}

func TestALargeRecordIsSplitAndTakes16BytesADebt(t *testing.T) {
	const room = 64 << 10
	large := sample()
	for i := range 100_000 {
		large.Debts = append(large.Debts, qps.Debt{Limit: uint64(i), Until: noon})
	}
	var read backlog.State
	bytes := 0
	for rest := large; rest.Len() > 0; {
		body := rest.Encode(atNoon, room)
		require.Less(t, len(body), room+200)
		part, err := Decode(body, atNoon)
		require.NoError(t, err)
		require.Equal(t, large.Summary, part.Summary, "each part has the whole summary")
		read.Append(part.State)
		bytes += len(body)
	}
	require.Equal(t, large.State, read)
	require.InDelta(t, 1_600_000, bytes, 4000)
}

func TestWhatRemainsOfADebtGoesByTheWallClock(t *testing.T) {
	for name, c := range map[string]struct {
		written, read Moment
		remains       time.Duration
	}{
		"ten minutes later":                 {atNoon, Moment{5, noon.Add(10 * time.Minute)}, 50 * time.Minute},
		"the writer's had been set forward": {Moment{noon, noon.Add(time.Hour)}, Moment{5, noon.Add(70 * time.Minute)}, 50 * time.Minute},
		"the reader's was set back":         {atNoon, Moment{5, noon.Add(-time.Hour)}, time.Hour},
	} {
		record, err := Decode(encodeWhole(sample(), c.written), c.read)
		require.NoError(t, err)
		require.Equal(t, c.remains, record.Debts[0].Until.Sub(c.read.Steady), name)
		require.Equal(t, sample().Controls[0], record.Controls[0], "no end, and no hold, stay so")
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	body := encodeWhole(sample(), atNoon)
	body[0]++
	_, _, err := Open(newBacklog(atNoon), [][]byte{body}, atNoon, 1<<20)
	require.ErrorIs(t, err, ErrNewer)
}

func TestARecordThatIsCutShortIsRefused(t *testing.T) {
	body := encodeWhole(sample(), atNoon)
	for n := range body {
		_, err := Decode(body[:n], atNoon)
		require.ErrorIs(t, err, errCut, "%d bytes", n)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeWhole(sample(), atNoon))
	first, err := os.ReadFile("testdata/format1.bin")
	require.NoError(f, err)
	f.Add(first)
	f.Fuzz(func(t *testing.T, body []byte) {
		if old := new(format1); len(body) > 0 && old.add(body, atNoon) == nil {
			converted, _ := old.convert()
			require.Len(t, converted.Controls, 2*len(old.controls))
		}
		record, err := Decode(body, atNoon)
		if err != nil {
			return
		}
		written := encodeWhole(record, atNoon)
		require.LessOrEqual(t, len(written), len(body))
		again, err := Decode(written, atNoon)
		require.NoError(t, err)
		require.Equal(t, written, encodeWhole(again, atNoon))
	})
}
