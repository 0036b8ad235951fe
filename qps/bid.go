package qps

import (
	"slices"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

// bid is what a key's next release will claim. It starts from the first
// message alone, and is exact once the batch has been gathered.
type bid struct {
	head   *Message
	own    Claim
	shared []Claim
}

func (b *bid) begin(head *Message) {
	switch old := b.head; {
	case old == head:
	case old != nil && old.Joined == head.Joined && old.Priority == head.Priority && head.mayFollow(old):
		// The same batch has left memory or come back, and costs what it did.
		b.head = head
	default:
		*b = bid{head, head.Own, head.Shared}
	}
}

// ownInCommon is true when others may be waiting for the bid's own limit: it
// is a lock, or other keys use this key as theirs.
func (b *bid) ownInCommon(k *key) bool { return b.own.Name != k.name || k.own.parties > 0 }

func (b *bid) inCommon(k *key) bool {
	return !b.head.paid() && (len(b.shared) > 0 || b.ownInCommon(k))
}

// ownNeeds is the key's need of its own bucket, if it does not take turns for
// that. The result lasts until the next call.
func (s *Scheduler) ownNeeds(k *key) []need {
	b := &k.bid
	s.needs = s.needs[:0]
	steering := s.controls.of(k.own.id)
	locked := b.own.Name != k.name
	if locked && steering.Override.Interval == 0 && steering.resumes() == 0 || !locked && b.ownInCommon(k) {
		return s.needs
	}
	claim := b.own
	if steering.resumes() != 0 && steering.Override.Interval == 0 && claim.Interval == 0 {
		// A held key resumes at the pace of its shared limits, whose bursts are others' too.
		for _, c := range b.shared {
			if c.Price() > claim.Price() {
				claim = c
			}
		}
	}
	s.needs = append(s.needs, s.need(k.own, claim))
	return s.needs
}

// batchPolicy is the batch that a message starts. None may pass qps-max-ready.
func (m *Message) batchPolicy() batching.Policy {
	policy := m.Batch
	if m.MaxReady > 0 && !policy.Combine {
		policy.Size = min(policy.Size, m.MaxReady)
	}
	return policy
}

// mayFollow reports whether m can be in head's batch without slipping a limit.
func (m *Message) mayFollow(head *Message) bool {
	return m.Batch.Size > 1 && m.Batch.Combine == head.Batch.Combine && m.paid() == head.paid() &&
		m.Own.Name == head.Own.Name &&
		slices.EqualFunc(m.Shared, head.Shared, func(a, b Claim) bool { return a.Name == b.Name }) &&
		m.MaxReady == head.MaxReady && (m.MaxReady == 0 || m.Counted == head.Counted)
}

// gather lists a key's next release and makes its bid exact. It gives nil, and
// the key is woken, if messages must first be loaded or the destination counted.
func (s *Scheduler) gather(k *key) []*Message {
	head := k.bid.head
	size := head.batchPolicy().Size
	batch, bytes, whole := s.batch[:0], 0, true
	defer func() { s.batch = batch }()
lines:
	for _, l := range k.lines {
		for m := range l.upcoming {
			switch {
			case m == nil:
				whole = false
			case m.expired(s.now):
				s.dropWhere(k, Expired, func(m *Message) bool { return m.expired(s.now) })
				s.wake(&k.task)
				return nil
			case len(batch) == 0 || m.mayFollow(head) && bytes+m.bytes <= batching.MaxBytes:
				batch, bytes = append(batch, m), bytes+m.bytes
				if len(batch) < size {
					continue
				}
			}
			break lines
		}
	}
	if !whole || !s.destinationCounted(k, head) {
		clear(batch)
		return nil
	}
	if len(batch) > 1 {
		k.bid.own = batchClaim(batch, func(m *Message) Claim { return m.Own })
		k.bid.shared = make([]Claim, len(head.Shared))
		for i := range head.Shared {
			k.bid.shared[i] = batchClaim(batch, func(m *Message) Claim { return m.Shared[i] })
		}
	} else {
		k.bid = bid{head, head.Own, head.Shared}
	}
	return batch
}

// batchClaim costs 1, or the sum of the stated costs, at the last message's pace.
func batchClaim(batch []*Message, of func(*Message) Claim) Claim {
	claim := of(batch[len(batch)-1])
	claim.Cost, claim.CostStated = 0, false
	for _, m := range batch {
		if c := of(m); c.CostStated {
			claim.Cost, claim.CostStated = claim.Cost+c.Cost, true
		}
	}
	if !claim.CostStated {
		claim.Cost = 1
	}
	return claim
}
