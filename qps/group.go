package qps

import (
	"encoding/binary"
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

// Past maxGroups, closed keys leave a group of under smallGroup, which bounds the memory.
const maxGroups, smallGroup = 20_000, 64

type groups struct {
	// byName is by the limits' names in full.
	byName map[string]*group
	byID   map[uint32]*group
	lastID uint32
	// name is scratch space.
	name []byte
}

// group is the keys that wait for the same set of common limits.
type group struct {
	task
	id   uint32
	name string
	// locked is true if the first waiter is for the keys' own claim.
	locked  bool
	waiters []waiter
	// members counts all its keys, and ready has those whose next release is at hand.
	members int
	ready   heap.Heap[float64, *Key]
	// turn is the last tag served. front is about the lowest of any member, and
	// surveyed the lowest that the running survey has met.
	turn, front, surveyed float64
	// tagged is true while the waiters have their tags for the next release.
	tagged bool
	// waitsAt is the limit that last stopped it.
	waitsAt *limit
	// meter counts releases, from the group's start.
	meter meter
	// share is that of the key whose claims the waiters have.
	share float64
}

// waiter is a group's place at one of its limits, for one release.
//
// A group queues at one limit at a time, so that it does not stop others there
// while it waits elsewhere. When its turn comes and it cannot use it, it has
// earned the front of that queue. Two busy limits may still never be ready at
// once, so it then keeps one waiting for the other, but for no more than twice
// as long as that one has made it wait.
type waiter struct {
	heap.Item[float64, *group]
	limit    *limit
	tag      float64
	patience time.Duration
	// claim is that of the last key to join.
	claim header.Claim
}

// earnedRank is ahead of every tag.
const earnedRank = -1

func (w *waiter) earned() bool { return w.Rank == earnedRank }

func (w *waiter) behind() bool {
	return len(w.limit.waiters) > 0 && w.limit.waiters[0].Before(&w.Item)
}

func (s *Scheduler) dequeue(w *waiter) {
	if w.Queued() {
		w.limit.waiters.Remove(&w.Item)
		s.limitChanged(w.limit)
	}
}

// claim is what k asks of the group's limit i.
func (g *group) claim(k *Key, i int) header.Claim {
	if g.locked {
		i--
	}
	switch {
	case i < 0:
		return k.demand.own
	case i < len(k.demand.shared):
		return k.demand.shared[i]
	}
	return header.Claim{Cost: float64(k.demand.arrivals)}
}

func (s *Scheduler) groupOf(k *Key) *group {
	var room [2 + header.MaxSharedLimits]limitID
	ids, locked := room[:0], k.ownInCommon()
	if locked {
		ids = append(ids, limitID{name: k.demand.own.Name})
	}
	for _, c := range k.demand.shared {
		ids = append(ids, limitID{name: c.Name, shared: true})
	}
	if head := k.demand.head; head.MaxReady > 0 {
		ids = append(ids, limitID{name: head.Counted, maxReady: int32(head.MaxReady)})
	}
	gs := &s.groups
	gs.name = gs.name[:0]
	for _, id := range ids {
		kind := int64(id.maxReady)
		if id.shared {
			kind = -1
		}
		gs.name = append(binary.AppendVarint(binary.AppendVarint(gs.name, kind), int64(len(id.name))), id.name...)
	}
	if g := gs.byName[string(gs.name)]; g != nil {
		return g
	}
	for gs.lastID++; gs.lastID == 0 || gs.byID[gs.lastID] != nil; {
		gs.lastID++
	}
	g := &group{id: gs.lastID, name: string(gs.name), locked: locked, waiters: make([]waiter, len(ids))}
	for i, id := range ids {
		g.waiters[i].Value, g.waiters[i].limit = g, s.acquire(id)
		g.waiters[i].limit.groups++
	}
	g.stepper, g.waitsAt, gs.byName[g.name], gs.byID[g.id] = g, g.waiters[0].limit, g, g
	g.meter.mark(s.now, 1)
	// It ends itself if no key joins.
	s.wake(&g.task)
	return g
}

// joinGroup gives a key a place in its group, unless it has one.
func (s *Scheduler) joinGroup(k *Key) {
	if g := s.groupOf(k); k.group != g {
		s.leaveGroup(k)
		g.members++
		g.share = g.takeClaims(k)
		k.group, k.tag.Rank, k.tag.Tie = g, g.turn+float64(g.members)*g.share, s.nextTie()
		k.standing.group, k.standing.tag, k.standing.share = g.id, k.tag.Rank, float32(g.share)
		if g.members == 1 {
			g.front = k.tag.Rank
		}
	}
	if k.line.At(0) == nil {
		s.standAside(k)
		return
	}
	k.group.ready.Put(&k.tag)
	if k.group.ready[0] == &k.tag {
		s.wake(&k.group.task)
	}
}

// takeClaims notes what a key asks of each limit, and returns how much its release counts against its share.
func (g *group) takeClaims(k *Key) (share float64) {
	byTokens := false
	for i := range g.waiters {
		w := &g.waiters[i]
		w.claim = g.claim(k, i)
		w.limit.leastCost = min(w.limit.leastCost, w.claim.Cost)
		if w.limit.stated = w.claim; w.limit.id.shared {
			// Of several limits, the one that a key takes most of counts.
			share, byTokens = max(share, w.claim.Cost*w.claim.Interval), true
		}
	}
	if !byTokens {
		return g.waiters[0].claim.Cost
	}
	return share
}

// standAside lets others pass a key whose next release is not at hand. It keeps its tag.
func (s *Scheduler) standAside(k *Key) {
	if k.tag.Queued() {
		k.group.ready.Remove(&k.tag)
		s.wake(&k.group.task)
	}
}

func (s *Scheduler) leaveGroup(k *Key) {
	if g := k.group; g != nil {
		g.ready.Remove(&k.tag)
		g.members--
		k.group, k.standing.group = nil, 0
		s.wake(&g.task)
	}
}

func (g *group) step(s *Scheduler) Time {
	for len(g.ready) > 0 {
		k := g.ready[0].Value
		if !s.stillIn(k, g) {
			continue
		}
		if at := s.contend(g, s.groupNeeds(g, k)); at > s.now {
			return at
		}
		batch := s.gather(k)
		if batch == nil {
			g.ready.Remove(&k.tag)
			continue
		}
		// The batch may cost more than its first message did.
		if len(batch) > 1 && (!s.stillIn(k, g) || s.contend(g, s.groupNeeds(g, k)) > s.now) {
			continue
		}
		g.turn, g.tagged = max(g.turn, k.tag.Rank), false
		g.front = max(g.front, min(g.front+float64(k.standing.share), k.tag.Rank))
		g.meter.mark(s.now, 1)
		for i := range g.waiters {
			w := &g.waiters[i]
			w.limit.turn = max(w.limit.turn, w.tag)
			w.limit.meter.mark(s.now, len(batch))
			s.dequeue(w)
		}
		s.leaveGroup(k)
		s.release(k, batch, s.groupNeeds(g, k))
		// It takes its next place before anyone else is served.
		s.wakeAt(&k.task, k.step(s))
	}
	for i := range g.waiters {
		s.dequeue(&g.waiters[i])
	}
	if g.members == 0 {
		s.end(&g.task)
		delete(s.groups.byName, g.name)
		delete(s.groups.byID, g.id)
		for i := range g.waiters {
			g.waiters[i].limit.groups--
			s.relinquish(g.waiters[i].limit)
		}
	}
	return Never
}

// stillIn checks that nothing of a key's own has come to stop it.
func (s *Scheduler) stillIn(k *Key, g *group) bool {
	if s.mayGo(k) && k.inCommon() && s.groupOf(k) == g {
		return true
	}
	g.ready.Remove(&k.tag)
	s.wake(&k.task)
	return false
}

// groupNeeds is all that k needs, ending with one need for each waiter.
func (s *Scheduler) groupNeeds(g *group, k *Key) []need {
	s.needs = s.ownNeeds(k)
	for i := range g.waiters {
		s.needs = append(s.needs, g.waiters[i].limit.state(g.claim(k, i)))
	}
	return s.needs
}

// contend queues a group at the limit that stops it, and returns when that
// will allow it: Never if another group is ahead, and now if none stops it.
func (s *Scheduler) contend(g *group, needs []need) Time {
	needs = needs[len(needs)-len(g.waiters):]
	if !g.tagged {
		tie := s.nextTie()
		for i := range g.waiters {
			w := &g.waiters[i]
			w.tag = w.limit.turn + needs[i].Cost/float64(g.members)
			w.Rank, w.Tie, w.patience = w.tag, tie, 0
		}
		g.tagged = true
	}
	var stop *waiter
	until, staying := s.now, false
	for i := range g.waiters {
		w := &g.waiters[i]
		at := s.readyAt(needs[i])
		w.patience = max(w.patience, needs[i].affordable().Sub(s.now))
		if at == Never && w.limit.id.maxReady > 0 {
			w.patience = slowestProbe
		}
		if w.behind() {
			at = Never
		}
		switch {
		case at <= s.now && w.Queued():
			w.Rank = earnedRank
			w.limit.waiters.Put(&w.Item)
		case at > s.now && w.Queued() && !w.earned():
			stop, until, staying = w, at, true
		case at > until && !staying:
			stop, until = w, at
		}
	}
	if stop == nil {
		return s.now
	}
	g.waitsAt = stop.limit
	for i := range g.waiters {
		if w := &g.waiters[i]; w == stop || w.earned() && until.Sub(s.now)/2 <= w.patience {
			w.limit.waiters.Put(&w.Item)
		} else {
			s.dequeue(w)
		}
	}
	return until
}
