package backlog

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// fetchLead is how soon a message that is not in memory must be due for a sweep to fetch it.
	fetchLead = 250 * time.Millisecond
	// A survey looks at surveyRows at a time, surveyStep apart, and rests for surveyRest.
	surveyRows = 4000
	surveyStep = 4 * time.Millisecond
	surveyRest = 100 * time.Millisecond
)

// survey walks the table for keys that are due and lack their next message.
// Forecasts err on the early side, so it seldom finds one.
type survey struct {
	// at is when the next round is wanted, and rested the soonest that it may go on.
	at, rested qps.Time
	// cursor is the last row seen in the running round; 0 between rounds.
	cursor rowID
	// oldest is the result of the last round, and oldestSoFar that of this one.
	oldest, oldestSoFar qps.Time
}

func (s *survey) soon(now qps.Time) { s.at = min(s.at, now.Add(surveyRest)) }

func (b *Backlog) surveyRows() qps.Time {
	s := &b.survey
	if s.cursor == 0 && b.table.waiting == 0 {
		s.at, s.oldest = qps.Never, 0
	}
	if s.cursor == 0 && s.at > b.now || s.rested > b.now {
		if s.cursor != 0 {
			return s.rested
		}
		return max(s.at, s.rested)
	}
	if s.cursor == 0 {
		s.at, s.oldestSoFar = qps.Never, qps.Never
	}
	// The end of a sweep brings another round.
	sweeping := b.sweeping()
	for end := min(s.cursor+surveyRows, b.table.last); s.cursor < end; {
		s.cursor++
		if r := b.table.row(s.cursor); r.count > 0 {
			s.oldestSoFar = min(s.oldestSoFar, r.oldest)
			if b.scheduler.Survey(b.standing(s.cursor)); !sweeping {
				s.at = min(s.at, b.fetch(s.cursor))
			}
		}
	}
	if s.cursor < b.table.last {
		s.rested = b.now.Add(surveyStep)
		return s.rested
	}
	if s.cursor, s.rested, s.oldest = 0, b.now.Add(surveyRest), s.oldestSoFar; b.scheduler.Surveyed() {
		s.at = b.now
	}
	return max(s.at, s.rested)
}

// fetch asks for a sweep if the first message that a key lacks is nearly due, and returns when to look again.
func (b *Backlog) fetch(id rowID) qps.Time {
	r, k := b.table.row(id), b.keyAt(id)
	ahead := k.countAtHand()
	if ahead == int(r.count) || b.unready(r) {
		return qps.Never
	}
	o := b.outlook(id, ahead, 0)
	if at := o.wake.Add(-fetchLead); at > b.now {
		return at
	}
	if !b.catchingUp() && b.freeBytes(0) > 0 && b.wants(k, o, keyOverhead, horizon) && !b.inKeyQueue(id, ahead) {
		b.sweep(r.tiers, false)
	}
	return b.now.Add(fetchLead)
}

func (b *Backlog) inKeyQueue(id rowID, ahead int) bool {
	if len(b.keyQueues.byKey) == 0 {
		return false
	}
	q := b.keyQueues.byKey[b.table.name(id)]
	if q == nil {
		return false
	}
	serial := b.table.serials(id).nth(ahead)
	return q.unread <= serial && serial < q.next
}

// Steer applies a command to the key, lock and shared limit that have a name, and reports whether it changed anything.
func (b *Backlog) Steer(name string, command qps.Command) bool {
	id := b.table.find(name)
	if !b.scheduler.Steer(name, command, b.standingOf) {
		return false
	}
	// Forecasts under a lock or shared limit follow it by themselves.
	b.survey.at = b.now
	if id != 0 && b.table.row(id).count > 0 {
		b.reforecast(id, name)
	}
	return true
}

func (b *Backlog) standingOf(key string) (st qps.Standing, hasMessages bool) {
	if id := b.table.find(key); id != 0 {
		return b.standing(id), true
	}
	return st, false
}

// reforecast follows a change in a key's steering.
func (b *Backlog) reforecast(id rowID, name string) {
	r := b.table.row(id)
	if k := b.keyAt(id); k.atHand(1) {
		b.lineChanged(id)
	} else if b.scheduler.Sooner(name, b.standing(id)) {
		b.resetStanding(id)
		b.sweep(r.tiers, true)
	}
}

func (b *Backlog) resetStanding(id rowID) {
	if k := b.keyAt(id); k != nil {
		b.scheduler.Reset(nil, k.limiter)
	} else {
		b.scheduler.Reset(&b.table.row(id).standing, nil)
	}
}

// sweepAll follows the end of an import, which lifo keys have waited for.
func (b *Backlog) sweepAll() {
	b.survey.at = b.now
	b.sweep(1<<Tiers-1, true)
}
