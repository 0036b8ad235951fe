package qps

import (
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

const (
	// loadAhead is how long before it is due a message is pulled.
	loadAhead = 500 * time.Millisecond
	// loadSpan is how much of a key's work one pull may bring.
	loadSpan = 4 * time.Second
	// pullBytes bounds a pull that no batch needs whole.
	pullBytes = 8 << 20
	// smallPull is within a key's share, however many keys there are.
	smallPull = 4 << 10
)

// load keeps in memory the stored messages that a key will soon release, and no others.
func (s *Scheduler) load(k *key) Time {
	if !slices.ContainsFunc(k.lines, func(l *line) bool { return len(l.queues) > 0 }) {
		return Never
	}
	need, want := s.appetite(k)
	peeking := k.peekUntil > s.now
	if peeking {
		need, want = max(need, k.peek), max(want, k.peek)
	}
	next := Never
	// A full destination sets no date, and may have room at any moment.
	distant := k.due > s.now.Add(s.tuning.MaxWait/2) && !peeking
	if peeking {
		next = k.peekUntil
	}
	for _, l := range k.lines {
		if l.lifo {
			need, want = need-len(l.back), want-len(l.back)
		}
		for _, q := range slices.Backward(l.queues) {
			if len(q.loaded) > 0 && !q.pull.running {
				if until := q.loaded[0].taken.Add(s.tuning.MaxWait); distant || until <= s.now {
					s.giveBack(q)
					k.called = false
				} else {
					next = min(next, until)
				}
			}
			s.refill(k, q, need, want)
			held := len(q.loaded) + q.stored
			need, want = need-held, want-held
		}
		if !l.lifo {
			need, want = need-len(l.back), want-len(l.back)
		}
	}
	if at := k.due.Add(-loadAhead); at > s.now && k.party == nil {
		next = min(next, at)
	}
	return next
}

// refill pulls when fewer than need messages are loaded, to have want.
func (s *Scheduler) refill(k *key, q *Queue, need, want int) {
	if q.stored == 0 {
		return
	}
	if q.purging {
		s.pull(q, 1, 0, withinShare)
		return
	}
	// A key gets its share of memory, but its next batch whatever that takes.
	share := min(s.tuning.PulledBytes/len(s.queues), pullBytes)
	ask := func(count, bytes int) {
		u := beyondShare
		switch {
		case q.typicalBytes == 0 && k.own.fullAt > s.now.Add(loadAhead):
			u = surveying
		case q.typicalBytes == 0:
		case (len(q.loaded)+min(count, q.stored))*q.typicalBytes <= max(share, smallPull):
			u = withinShare
		case len(q.loaded) > 0:
			u = completing
		}
		s.pull(q, count, bytes, u)
	}
	if q.ID.Kind == StackQueue {
		if need > 0 {
			// The newest is at the far end.
			ask(2*s.tuning.LongLine, batching.MaxBytes)
		}
		return
	}
	if len(q.loaded) >= need {
		return
	}
	loadedBytes := 0
	for _, m := range q.loaded {
		loadedBytes += m.bytes
	}
	count, bytes := min(want-len(q.loaded), (share-loadedBytes)/max(q.typicalBytes, 1)), pullBytes
	if loadedBytes > share/2 {
		count = 0
	}
	if short := min(k.nextBatch(s.now), need) - len(q.loaded); short > max(count, 0) && loadedBytes <= batching.MaxBytes {
		bytes = batching.MaxBytes - loadedBytes + 1
		count = min(short, bytes/max(q.typicalBytes, 1)+1)
	}
	if count > 0 {
		ask(count, bytes)
	}
}

// nextBatch is how many messages must be in memory at once.
func (k *key) nextBatch(now Time) int {
	size := 1
	if k.bid.head != nil {
		size = k.bid.head.batchPolicy().Size
	}
	if k.peekUntil > now {
		size = max(size, k.peek)
	}
	return size
}

// appetite is how many of its next messages a key needs in memory now, and how
// many are worth bringing while it is at it.
func (s *Scheduler) appetite(k *key) (need, want int) {
	l := k.firstLine()
	if l == nil {
		return 0, 0
	}
	if l.head() == nil {
		// Only the next message can say when it is due.
		return 1, max(1, k.wanted)
	}
	if k.due > s.now.Add(loadAhead) || k.due == s.now && k.waitsOn == WaitsOnDestination {
		return 0, 0
	}
	gap := s.gap(k)
	releasesIn := func(span time.Duration) int { return int(min(span/max(gap, 1), maxPull)) }
	size := k.bid.head.batchPolicy().Size
	span := min(loadSpan, s.tuning.MaxWait/2)
	if s.tuning.Quorum {
		// A crash repeats what has been released of a pull.
		span = 2 * loadAhead
	}
	// The one more tells when the release after these is due.
	k.wanted = max(min((1+releasesIn(span))*size, maxPull), size) + 1
	return max(min((1+releasesIn(loadAhead))*size, maxPull/2), size), k.wanted
}

// gap is about the time between a key's releases, less while it has a burst to spend.
func (s *Scheduler) gap(k *key) (gap time.Duration) {
	needs, keys := s.ownNeeds(k), 1
	if k.party != nil {
		needs, keys = s.partyNeeds(k.party, k), len(k.party.keys)
	}
	for _, n := range needs {
		price := float64(n.Price())
		if n.limit != k.own {
			price *= float64(keys)
		}
		if spare := s.now.Sub(max(n.affordable(), s.now.Add(-n.Headroom()))); spare > 0 {
			price /= 1 + float64(spare)/float64(loadSpan)
		}
		gap = max(gap, time.Duration(min(price, longestDebt)))
	}
	return gap
}
