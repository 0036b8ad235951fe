package backlog

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// Totals sums up all that waits.
type Totals struct {
	Waiting, WaitingKeys, Delayed, InDebt, KeyQueues, Bytes int
	// Oldest is when the longest-waiting message joined, as of a moment ago; 0 if none is known.
	Oldest qps.Time
}

// Totals takes no walk over the table.
func (b *Backlog) Totals() Totals {
	t := Totals{
		Waiting: b.table.waiting, WaitingKeys: b.table.waitingKeys, Delayed: b.table.delayed, InDebt: b.scheduler.InDebt(),
		KeyQueues: len(b.keyQueues.byKey), Bytes: b.cache.bytes + b.delays.bytes,
	}
	if t.Waiting > 0 && b.survey.oldest != qps.Never {
		t.Oldest = b.survey.oldest
	}
	return t
}

// Report describes one name: a key, a lock or a shared limit.
type Report struct {
	qps.Report
	Name             string
	Waiting, Delayed int
	// Oldest is when its longest-waiting message joined; 0 if none waits.
	Oldest qps.Time
}

// Report describes a name, whether or not anything waits under it.
func (b *Backlog) Report(name string) Report { return b.report(name, b.table.find(name)) }

func (b *Backlog) report(name string, id rowID) Report {
	if id == 0 {
		return Report{Report: b.scheduler.Report(name, 0, qps.Standing{}, nil), Name: name}
	}
	var limiter *qps.Key
	if k := b.keyAt(id); k != nil {
		limiter = k.limiter
	}
	row := b.table.row(id)
	r := Report{Name: name, Waiting: int(row.count), Delayed: int(row.delayed)}
	if r.Report = b.scheduler.Report(name, r.Waiting, b.standing(id), limiter); r.Waiting > 0 {
		r.Oldest = row.oldest
	}
	return r
}

// Largest reports on the keys with the most messages, and then on the other
// names that are steered. It looks only at names that contain filter, and counts those.
func (b *Backlog) Largest(filter string, most int) (reports []Report, matched int) {
	type candidate struct {
		name string
		id   rowID
		size uint32
	}
	compare := func(x, y candidate) int { return cmp.Or(cmp.Compare(y.size, x.size), strings.Compare(x.name, y.name)) }
	var best []candidate
	var last *candidate
	trim := func() {
		if slices.SortFunc(best, compare); len(best) > most {
			best, last = best[:most], new(best[most])
		}
	}
	consider := func(c candidate) {
		if !strings.Contains(c.name, filter) {
			return
		}
		if matched++; last == nil || compare(c, *last) < 0 {
			if best = append(best, c); len(best) > 2*most {
				trim()
			}
		}
	}
	for id := rowID(1); id <= b.table.last; id++ {
		r := b.table.row(id)
		if size := r.count + r.delayed; size == 0 {
			continue
		} else if name := b.table.identityOf(id); len(name) <= shortName && last != nil && (size < last.size || size == last.size && string(name) > last.name) {
			// Most rows can be passed over without a copy of their name.
			if bytes.Contains(name, []byte(filter)) {
				matched++
			}
		} else {
			consider(candidate{b.table.name(id), id, r.count + r.delayed})
		}
	}
	for name := range b.scheduler.Steered() {
		if id := b.table.find(name); id == 0 || b.table.row(id).count+b.table.row(id).delayed == 0 {
			consider(candidate{name: name})
		}
	}
	trim()
	for _, c := range best {
		reports = append(reports, b.report(c.name, c.id))
	}
	return reports, matched
}
