package qps

import (
	"math/bits"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// maxCalled is how many of a party's first keys get their messages loaded.
const maxCalled = 64

// party is the keys that wait for the same set of common limits.
type party struct {
	task
	hash uint64
	// locked is true if the first seat is for the keys' own claim.
	locked bool
	seats  []seat
	keys   ranking[float64, *key]
	// newcomers counts the keys that have had no turn yet.
	newcomers int
	// turn is the last rank served.
	turn float64
	// ticketed is true while the seats are ranked for the next release.
	ticketed bool
	// waitsAt is the limit that last stopped it, and due the soonest that all allow it.
	waitsAt *limit
	due     Time
}

// seat is a party's standing at one of its limits, for one release.
//
// A party queues at one limit at a time, so that it does not stop others there
// while it waits elsewhere. When its turn comes and it cannot use it, it has
// earned the front of that queue. Two busy limits may still never be ready at
// once, so it then keeps one waiting for the other, but for no more than twice
// as long as that one has made it wait.
type seat struct {
	entry[float64, *party]
	limit    *limit
	ticket   float64
	patience time.Duration
	// away is true while the party has a long wait elsewhere, and so takes up
	// none of the turns that this limit's overflow is read for.
	away bool
}

// earnedRank is ahead of every ticket.
const earnedRank = -1

func (t *seat) earned() bool { return t.rank == earnedRank }

func (t *seat) behind() bool { return len(t.limit.seats) > 0 && t.limit.seats[0].before(&t.entry) }

func (s *Scheduler) unseat(t *seat) {
	if t.ranked() {
		t.limit.seats.remove(&t.entry)
		s.limitChanged(t.limit)
	}
}

func (p *party) first() *key { return p.keys[0].value }

// claim is what k asks of the party's seat i.
func (p *party) claim(k *key, i int) Claim {
	if !p.locked {
		return k.bid.shared[i]
	}
	if i == 0 {
		return k.bid.own
	}
	return k.bid.shared[i-1]
}

func (s *Scheduler) partyOf(k *key) *party {
	var room [1 + header.MaxSharedLimits]limitID
	ids, locked := room[:0], k.bid.ownInCommon(k)
	if locked {
		ids = append(ids, limitID{name: k.bid.own.Name})
	}
	for _, c := range k.bid.shared {
		ids = append(ids, limitID{c.Name, true})
	}
	var hash uint64
	for _, id := range ids {
		hash = bits.RotateLeft64(hash, 7) ^ id.hash()
	}
	p := s.parties[hash]
	if p == nil {
		p = &party{hash: hash, locked: locked, seats: make([]seat, len(ids))}
		for i, id := range ids {
			p.seats[i].value, p.seats[i].limit = p, s.limit(id)
			p.seats[i].limit.parties++
		}
		p.owner, p.waitsAt, s.parties[hash] = p, p.seats[0].limit, p
		// It ends itself if no key joins.
		s.wake(&p.task)
	}
	return p
}

// joinParty gives a key a place in its party, unless it has one.
func (s *Scheduler) joinParty(k *key) {
	p := s.partyOf(k)
	var share float64
	var price time.Duration
	for i := range p.seats {
		n := s.need(p.seats[i].limit, p.claim(k, i))
		price = max(price, n.Price())
		if n.limit.id.shared {
			// Of several limits, the one that a key takes most of counts.
			share = max(share, n.Cost*n.limit.stated.Interval)
		} else if len(p.seats) == 1 {
			share = n.Cost
		}
	}
	if k.party != p {
		s.leaveParty(k)
		k.party, k.place.value, k.place.rank, k.place.serial = p, k, p.turn+share, s.nextSerial()
		p.keys.put(&k.place)
		s.countWaiting(k, 1)
		s.wake(&p.task)
	}
	if !k.called {
		k.due = max(s.now, p.due).Add(time.Duration(min(float64(len(p.keys)-1)*float64(price), longestDebt)))
	}
}

func (s *Scheduler) leaveParty(k *key) {
	if p := k.party; p != nil {
		s.countWaiting(k, -1)
		p.keys.remove(&k.place)
		k.party, k.called = nil, false
		s.wake(&p.task)
	}
}

func (s *Scheduler) countWaiting(k *key, change int) {
	newcomers := 0
	if k.meter.count == 0 {
		newcomers = change
	}
	k.party.newcomers += newcomers
	for i := range k.party.seats {
		t := &k.party.seats[i]
		if t.limit.waiting += change; !t.away {
			t.limit.newcomers += newcomers
		}
		s.wakeOverflows(t.limit)
	}
}

func (s *Scheduler) setAway(t *seat, away bool) {
	if away == t.away {
		return
	}
	if t.away = away; away {
		t.limit.newcomers -= t.value.newcomers
		s.wakeOverflows(t.limit)
	} else {
		t.limit.newcomers += t.value.newcomers
	}
}

func (p *party) step(s *Scheduler) Time {
	for len(p.keys) > 0 {
		k := p.first()
		if !s.stillIn(k, p) {
			continue
		}
		if at := s.contend(p, s.partyNeeds(p, k)); at > s.now {
			return s.callAhead(p, at)
		}
		batch := s.gather(k)
		if batch == nil {
			// Its turn is kept while it gets ready.
			for i := range p.seats {
				p.seats[i].limit.seats.put(&p.seats[i].entry)
			}
			s.call(k)
			return Never
		}
		// The batch may cost more than its first message did.
		if !s.stillIn(k, p) || s.contend(p, s.partyNeeds(p, k)) > s.now {
			continue
		}
		needs := s.partyNeeds(p, k)
		p.turn, p.ticketed = max(p.turn, k.place.rank), false
		for i := range p.seats {
			t := &p.seats[i]
			t.limit.turn = max(t.limit.turn, t.ticket)
			t.limit.meter.mark(s.now, len(batch))
			s.unseat(t)
		}
		s.leaveParty(k)
		s.watch(s.release(k, batch, needs))
		// It takes its next place before anyone else is served.
		s.offer(k)
		s.wake(&k.task)
		s.callAhead(p, s.now)
	}
	p.ended = true
	delete(s.parties, p.hash)
	for i := range p.seats {
		s.unseat(&p.seats[i])
		p.seats[i].limit.parties--
		s.letGo(p.seats[i].limit)
	}
	return Never
}

// stillIn checks that nothing of a key's own has come to stop it.
func (s *Scheduler) stillIn(k *key, p *party) bool {
	if s.ownWait(k) <= s.now && k.bid.inCommon(k) && s.partyOf(k) == p {
		return true
	}
	s.leaveParty(k)
	s.wake(&k.task)
	return false
}

// partyNeeds is all that k needs, ending with one need for each seat.
func (s *Scheduler) partyNeeds(p *party, k *key) []need {
	needs := s.ownNeeds(k)
	for i := range p.seats {
		needs = append(needs, s.need(p.seats[i].limit, p.claim(k, i)))
	}
	s.needs = needs
	return needs
}

// contend queues a party at the limit that stops it, and returns when that
// will allow it: Never if another party is ahead, and now if none stops it.
func (s *Scheduler) contend(p *party, needs []need) Time {
	needs = needs[len(needs)-len(p.seats):]
	if !p.ticketed {
		serial := s.nextSerial()
		for i := range p.seats {
			t := &p.seats[i]
			t.ticket = t.limit.turn + needs[i].Cost/float64(len(p.keys))
			t.rank, t.serial, t.patience = t.ticket, serial, 0
		}
		p.ticketed = true
	}
	var stop *seat
	until, staying := s.now, false
	p.due = s.now
	for i := range p.seats {
		t := &p.seats[i]
		t.patience = max(t.patience, needs[i].affordable().Sub(s.now))
		at := needs[i].readyAt(s.now)
		p.due = max(p.due, at)
		if t.behind() {
			at, p.due = Never, max(p.due, t.limit.seats[0].value.due)
		}
		switch {
		case at <= s.now && t.ranked():
			t.rank = earnedRank
			t.limit.seats.put(&t.entry)
		case at > s.now && t.ranked() && !t.earned():
			stop, until, staying = t, at, true
		case at > until && !staying:
			stop, until = t, at
		}
	}
	for i := range p.seats {
		near := max(s.now, needs[i].affordable()).Add(max(2*admitSpan, 4*needs[i].Price()))
		s.setAway(&p.seats[i], &p.seats[i] != stop && p.due > near)
	}
	if stop == nil {
		return s.now
	}
	p.waitsAt = stop.limit
	for i := range p.seats {
		if t := &p.seats[i]; t == stop || t.earned() && until.Sub(s.now)/2 <= t.patience {
			t.limit.seats.put(&t.entry)
		} else {
			s.unseat(t)
		}
	}
	return until
}

// callAhead has the first keys load their messages when a turn is near, and
// returns when the party should next run.
func (s *Scheduler) callAhead(p *party, at Time) Time {
	if at > s.now.Add(loadAhead) {
		return at.Add(-loadAhead)
	}
	// The top of the heap is not quite the next keys in order, but near enough.
	soon := 1 + int(loadAhead/max(p.waitsAt.stated.Price(), 1))
	for _, e := range p.keys[:min(len(p.keys), soon, maxCalled)] {
		if l := e.value.firstLine(); l != nil && len(l.queues) > 0 {
			s.call(e.value)
		}
	}
	return at
}

func (s *Scheduler) call(k *key) {
	if !k.called {
		k.called = true
		s.wake(&k.task)
	}
}
