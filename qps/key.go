package qps

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps/heap"
)

// Bounds on one key's unconfirmed releases, so that a destination that does
// not answer cannot fill the memory.
const (
	maxKeyUnconfirmed      = 2048
	maxKeyUnconfirmedBytes = 16 << 20
)

// Key is a qps-key whose messages the scheduler is looking at.
type Key struct {
	task
	name     string
	line     Line
	own      *limit
	demand   demand
	standing Standing

	// notBefore puts off releases after a refusal.
	notBefore Time
	backoff   time.Duration

	// group has the key as a member. It is in the group's heap, by its finish
	// tag, only while its next release is at hand.
	group *group
	tag   heap.Item[float64, *Key]

	// unconfirmed counts released messages, and awaitingState the releases
	// among them that wait for a debt to be stored.
	unconfirmed, unconfirmedBytes, awaitingState int
	meter                                        meter
}

// Open starts looking at a key. Its standing is the last from Close, or zero.
func (s *Scheduler) Open(name string, line Line, standing Standing) *Key {
	k := &Key{name: name, line: line, own: s.acquire(limitID{name: name}), standing: standing}
	k.stepper, k.group, k.tag.Value, k.tag.Rank = k, s.groups.byID[standing.group], k, standing.tag
	k.meter = standing.rate.meter(s.now)
	if standing.wait == WaitsOnDestination {
		k.backoff = lastBackoff
	}
	return k
}

// Wake tells the scheduler that a key's line or steering has changed.
func (s *Scheduler) Wake(k *Key) { s.wake(&k.task) }

// Expect is Wake for a message that its key's standing has allowed for. If the key
// has only just been opened, and is paying off its own debt, nothing is looked at until that ends.
func (s *Scheduler) Expect(k *Key) {
	if st := k.standing; k.demand.head == nil && st.Known() && st.wait == WaitsOnOwnLimit && st.group == 0 && st.due > s.now {
		s.wakeAt(&k.task, st.due)
	} else {
		s.Wake(k)
	}
}

// Close stops looking at a key, none of whose releases may be unconfirmed.
// Unless its line is empty, the standing must later go to Open or to Abandon.
func (s *Scheduler) Close(k *Key) Standing {
	if g := k.group; g != nil {
		s.standAside(k)
		if k.line.Len() == 0 {
			s.leaveGroup(k)
		} else if len(s.groups.byID) > maxGroups && g.members < smallGroup {
			// The group is forgotten, so its steering cannot reach the key.
			k.standing.due = min(s.Forecast(k.standing).Due, s.now.Add(time.Minute))
			s.leaveGroup(k)
		}
	}
	k.standing.rate = k.meter.summary(s.now)
	s.end(&k.task)
	s.relinquish(k.own)
	return k.standing
}

// Abandon forgets a closed key whose line has been emptied.
func (s *Scheduler) Abandon(standing Standing) {
	if g := s.groups.byID[standing.group]; g != nil {
		g.members--
		s.wake(&g.task)
	}
}

// step releases what a key may release by itself, or puts it in its group.
func (k *Key) step(s *Scheduler) Time {
	for {
		at, known := s.ownWait(k)
		switch {
		case !known:
			s.standAside(k)
			return Never
		case at > s.now && k.standing.wait == WaitsOnOwnLimit && k.inCommon() && s.groupOf(k).round(s.now) > 2*at.Sub(s.now):
			// Its debt ends long before its turn, so it need not be fetched just to take its place.
			s.joinGroup(k)
			s.standAside(k)
			return at
		case at > s.now:
			s.leaveGroup(k)
			return at
		case k.inCommon():
			s.joinGroup(k)
			return Never
		}
		s.leaveGroup(k)
		batch := s.gather(k)
		if batch == nil {
			return Never
		}
		// The batch may cost more than its first message did.
		if len(batch) == 1 || s.mayGo(k) {
			s.release(k, batch, s.ownNeeds(k))
		}
	}
}

func (s *Scheduler) mayGo(k *Key) bool {
	at, _ := s.ownWait(k)
	return at <= s.now
}

// ownWait is when a key could release if it had no limit in common with others.
// It brings the demand and the standing up to date, if it knows of any message.
func (s *Scheduler) ownWait(k *Key) (at Time, known bool) {
	head := k.line.At(0)
	for ; head != nil && Expired(head.Expires, s.now); head = k.line.At(0) {
		k.line.Expire(0)
	}
	if k.line.Len() == 0 {
		k.demand, k.standing.wait = demand{}, WaitsOnNothing
		return Never, true
	}
	if head != nil {
		k.demand.begin(head)
	} else if head = k.demand.head; head == nil {
		return Never, false
	}

	st, policy := &k.standing, head.batchPolicy()
	st.interval, st.burst, st.ruled = head.Own.Interval, float32(head.Own.Burst), head.Own.Ruled
	st.batch, st.gap, st.doubt, st.due, st.wait = uint16(policy.Size), 0, 0, s.now, WaitsOnBroker
	at = s.now
	wait := func(until Time, on Wait) {
		if until > at {
			at, st.due, st.wait = until, until, on
		}
	}
	for _, n := range s.ownNeeds(k) {
		cheap := n
		cheap.Cost = min(n.Cost, 1)
		if st.gap, st.doubt = float32(n.Price()), float32(cheap.Headroom()-n.Headroom()); k.demand.released {
			n = cheap
		}
		st.due = min(n.outlook(s.now), s.now)
		wait(n.affordable(), WaitsOnOwnLimit)
		if n.stalled() {
			wait(s.now.Add(stallRetry), WaitsOnBroker)
		}
	}
	wait(s.opens, WaitsOnBroker)
	wait(k.own.HeldUntil, WaitsOnHold)
	wait(k.own.PausedUntil, WaitsOnPause)
	wait(k.notBefore, WaitsOnDestination)
	if policy.Size > 1 {
		wait(s.now.Add(policy.Wait(k.line.Len(), s.now.Sub(min(head.Joined, k.line.Oldest())))), WaitsOnBatch)
	}
	if k.backoff > 0 {
		st.gap = max(st.gap, float32(k.backoff))
	}
	switch {
	case at > s.now:
	case len(s.inFlight.silentRoutes) > 0 && s.inFlight.silentRoutes[head.Route] > 0:
		at, st.due, st.gap, st.wait = s.now.Add(stall), s.now.Add(2*silentAfter), float32(silentAfter), WaitsOnDestination
	case k.unconfirmed >= maxKeyUnconfirmed || k.unconfirmedBytes >= maxKeyUnconfirmedBytes:
		at = Never
	case k.backoff > 0 && k.unconfirmed > 0:
		// One release at a time, until the destination takes them again.
		at, st.wait = Never, WaitsOnDestination
	}
	return at, true
}
