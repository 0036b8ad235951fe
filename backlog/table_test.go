package backlog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

type tableModelRow struct {
	id      rowID
	serials serialsModel
	delayed int
	oldest  qps.Time
}

// tableKeysInOneBucket finds keys that make a chain.
func tableKeysInOneBucket(rows *table, n int) []string {
	for i, buckets := 0, map[*rowID][]string{}; ; i++ {
		key := fmt.Sprint(i)
		bucket := rows.link(key)
		if buckets[bucket] = append(buckets[bucket], key); len(buckets[bucket]) == n {
			return buckets[bucket]
		}
	}
}

func TestTableIsAMapOfSets(t *testing.T) {
	first, long := newTable(), strings.Repeat("k", shortName)
	keys := append(tableKeysInOneBucket(&first, 3), "\xff", long, long+"a", long+"b")
	checkModelSeeded(t, func(t *rapid.T) {
		rows, model := newTable(), map[string]*tableModelRow{}
		rows.seed = first.seed
		draw := func(t *rapid.T) (string, *tableModelRow) {
			key := keys[rapid.IntRange(0, len(keys)-1).Draw(t, "key")]
			id, added := rows.findOrAdd(key)
			if require.Equal(t, model[key] == nil, added); added {
				require.Equal(t, row{nameAt: rows.row(id).nameAt}, *rows.row(id), "nothing is left of the row's last key")
				model[key] = &tableModelRow{id: id, serials: serialsModel{}}
			}
			require.Equal(t, model[key].id, id)
			return key, model[key]
		}
		add := func(t *rapid.T) {
			_, m := draw(t)
			r, joined, wasEmpty := drawSerialsRun(t, 1), qps.Time(rapid.IntRange(1, 99).Draw(t, "joined")), len(m.serials) == 0
			added := m.serials.add(r)
			if require.Equal(t, added, rows.add(m.id, r, joined)); added && (wasEmpty || joined < m.oldest) {
				m.oldest = joined
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add,
			"take": func(t *rapid.T) {
				_, m := draw(t)
				r := drawSerialsRun(t, 0)
				require.Equal(t, m.serials.remove(r), rows.take(m.id, r))
			},
			"delay": func(t *rapid.T) {
				_, m := draw(t)
				change := rapid.IntRange(-m.delayed, 3).Draw(t, "change")
				rows.countDelayed(m.id, change)
				m.delayed += change
			},
			"remove": func(t *rapid.T) {
				key, m := draw(t)
				require.Equal(t, len(m.serials), rows.take(m.id, run{0, 1 << 63}))
				rows.countDelayed(m.id, -m.delayed)
				rows.remove(m.id)
				delete(model, key)
			},
			"": func(t *rapid.T) { requireTableMatches(t, &rows, keys, model) },
		})
	})
}

func requireTableMatches(t *rapid.T, rows *table, keys []string, model map[string]*tableModelRow) {
	var want struct{ waiting, waitingKeys, delayed, scattered, longBytes int }
	for _, key := range keys {
		m := model[key]
		if m == nil {
			require.Zero(t, rows.find(key))
			continue
		}
		require.Equal(t, m.id, rows.find(key))
		require.Equal(t, key, rows.name(m.id))
		m.serials.requireRuns(t, rows.serials(m.id))
		m.serials.requireAhead(t, func(serial uint64) (int, bool) { return rows.ahead(m.id, serial) })
		r := rows.row(m.id)
		require.Equal(t, []int{len(m.serials), m.delayed, int(m.oldest)}, []int{int(r.count), int(r.delayed), int(r.oldest)})

		want.waiting, want.waitingKeys, want.delayed = want.waiting+len(m.serials), want.waitingKeys+min(len(m.serials), 1), want.delayed+m.delayed
		if len(rows.serials(m.id)) > 1 {
			want.scattered++
		}
		if len(key) > shortName {
			want.longBytes += len(key)
		}
	}
	require.Equal(t, []int{len(model), want.waiting, want.waitingKeys, want.delayed, want.scattered, want.longBytes},
		[]int{rows.used, rows.waiting, rows.waitingKeys, rows.delayed, len(rows.scattered), rows.longBytes})
	require.LessOrEqual(t, int(rows.last), len(keys), "freed rows are used again")
}

func TestTableGivesItsRowsBackWhenItEmpties(t *testing.T) {
	const keys = 3 * chunkRows
	rows := newTable()
	for range 2 {
		for i := range keys {
			id, added := rows.findOrAdd(fmt.Sprint(i))
			require.True(t, added)
			require.Equal(t, rowID(i+1), id)
		}
		for i := range keys {
			id := rows.find(fmt.Sprint(i))
			require.Equal(t, fmt.Sprint(i), rows.name(id))
			rows.remove(id)
		}
		require.Empty(t, rows.chunks)
		require.Zero(t, rows.find("0"))
	}
}

func TestTableKeepsLongKeysApartBeyondTheRoomForTheirNames(t *testing.T) {
	const keyBytes = 1024
	rows, last := newTable(), ""
	for i := range maxLongNames/keyBytes + 10 {
		last = fmt.Sprintf("%0*d", keyBytes, i)
		id, added := rows.findOrAdd(last)
		require.True(t, added)
		require.Equal(t, id, rows.find(last))
	}
	require.Equal(t, maxLongNames, rows.longBytes)
	require.Regexp(t, `^0{32}…[0-9a-f]{32}$`, rows.name(rows.find(last)))
}
