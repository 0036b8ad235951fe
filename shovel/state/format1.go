package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// format1 gathers the first release's records, which can come in any order. After the two times, each has:
//
//	debts    list of: hash uint64, until int64; of two for one limit, the longer counts
//	controls to the end, each: name text, serial, paused until, held until, purged at int64,
//	         interval, burst float64; of two for one name, the higher serial counts
type format1 struct {
	debts    map[uint64]qps.Time
	controls map[string]control1
}

type control1 struct {
	qps.Control
	serial   uint64
	purgedAt qps.Time
}

func (f *format1) add(body []byte, now Moment) error {
	d := newDecoder(body, now)
	debts := decodeList(d, d.debt)
	var controls []control1
	for len(d.body) > 0 && !d.cut {
		var c control1
		c.Name, c.serial, c.PausedUntil, c.HeldUntil, c.purgedAt, c.Override = d.text(), d.number(), d.time(), d.time(), d.time(), d.pace()
		controls = append(controls, c)
	}
	if d.cut {
		return errCut
	}
	if f.debts == nil {
		f.debts, f.controls = map[uint64]qps.Time{}, map[string]control1{}
	}
	for _, debt := range debts {
		f.debts[debt.Limit] = max(f.debts[debt.Limit], debt.Until)
	}
	for _, c := range controls {
		if c.serial >= f.controls[c.Name].serial {
			f.controls[c.Name] = c
		}
	}
	return nil
}

// convert also gives, for each key, when its messages in overflow queues were purged.
func (f *format1) convert() (state qps.State, purgedAt map[string]qps.Time) {
	for hash, until := range f.debts {
		state.Debts = append(state.Debts, qps.Debt{Limit: hash, Until: until})
	}
	purgedAt = map[string]qps.Time{}
	// A shared limit obeyed the strictest of all its spellings.
	shared := map[string]qps.Steering{}
	for _, c := range slices.SortedFunc(maps.Values(f.controls), func(a, b control1) int { return cmp.Compare(a.serial, b.serial) }) {
		sum := shared[strings.ToLower(c.Name)]
		sum.PausedUntil, sum.HeldUntil = max(sum.PausedUntil, c.PausedUntil), max(sum.HeldUntil, c.HeldUntil)
		if c.Override.Interval > sum.Override.Interval {
			sum.Override = c.Override
		}
		shared[strings.ToLower(c.Name)], purgedAt[c.Name] = sum, c.purgedAt
		state.Controls = append(state.Controls, c.Control, qps.Control{Name: c.Name, Shared: true, Steering: sum})
	}
	return state, purgedAt
}
