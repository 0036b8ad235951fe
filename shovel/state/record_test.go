package state

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/qps"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const noon = qps.Time(1_800_000_000 * time.Second)

var sample = Record{
	Debts: []qps.Debt{{Limit: 0x0123456789abcdef, Until: noon.Add(time.Hour)}},
	Controls: []qps.Control{
		{Name: "acme \xff", Serial: noon, PausedUntil: qps.Never, Override: header.Pace{Interval: 6e9, Burst: 2.5}},
		{Name: "openai", Serial: noon + 1, HeldUntil: noon.Add(30 * time.Second), PurgedAt: noon},
	},
}

func TestFormat1Opens(t *testing.T) {
	body, err := os.ReadFile("testdata/format1.bin")
	require.NoError(t, err)
	record, err := Decode(body, Moment{noon.Add(time.Minute), noon.Add(time.Minute)})
	require.NoError(t, err)
	require.Equal(t, sample, record)
}

func TestALargeRecordIsSplitAndTakes16BytesADebt(t *testing.T) {
	large := Record{Controls: sample.Controls}
	for i := range 100_000 {
		large.Debts = append(large.Debts, qps.Debt{Limit: uint64(i), Until: noon})
	}
	var read Record
	bytes := 0
	for _, body := range large.Encode(Moment{noon, noon}) {
		part, err := Decode(body, Moment{noon, noon})
		require.NoError(t, err)
		require.Less(t, len(body), 1<<20)
		read.Debts, read.Controls, bytes = append(read.Debts, part.Debts...), append(read.Controls, part.Controls...), bytes+len(body)
	}
	require.Equal(t, large, read)
	require.InDelta(t, 1_600_000, bytes, 1000)
	require.Empty(t, Record{}.Encode(Moment{}))
}

func TestWhatRemainsOfADebtGoesByTheWallClock(t *testing.T) {
	for name, c := range map[string]struct {
		written, read Moment
		remains       time.Duration
	}{
		"ten minutes later":                 {Moment{noon, noon}, Moment{5, noon.Add(10 * time.Minute)}, 50 * time.Minute},
		"the writer's had been set forward": {Moment{noon, noon.Add(time.Hour)}, Moment{5, noon.Add(70 * time.Minute)}, 50 * time.Minute},
		"the reader's was set back":         {Moment{noon, noon}, Moment{5, noon.Add(-time.Hour)}, time.Hour},
	} {
		record, err := Decode(sample.Encode(c.written)[0], c.read)
		require.NoError(t, err)
		require.Equal(t, c.remains, record.Debts[0].Until.Sub(c.read.Steady), name)
		require.Equal(t, qps.Never, record.Controls[0].PausedUntil)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	body := sample.Encode(Moment{})[0]
	body[0]++
	_, err := Decode(body, Moment{})
	require.ErrorIs(t, err, ErrNewer)
}

func FuzzDecode(f *testing.F) {
	f.Add(sample.Encode(Moment{})[0])
	f.Fuzz(func(t *testing.T, body []byte) {
		record, err := Decode(body, Moment{})
		if err == nil && len(record.Debts)+len(record.Controls) > 0 && len(body) < chunkBytes {
			require.Len(t, record.Encode(Moment{})[0], len(body))
		}
	})
}
