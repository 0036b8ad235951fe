package qps

import (
	"slices"

	"github.com/rabbit-qps/rabbit-qps/batching"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

// demand is what a key's next release will claim. It starts from the first
// message alone, and is exact once the batch has been gathered. While the next
// message is not at hand, the last release stands in for it.
type demand struct {
	head   *Message
	own    header.Claim
	shared []header.Claim
	// arrivals is how many messages it adds to its destination.
	arrivals int
	// released is true once it only stands in.
	released bool
}

func demandOf(head *Message) demand {
	return demand{head: head, own: head.Own, shared: head.Shared, arrivals: 1}
}

func (d *demand) begin(head *Message) {
	if d.head != head || d.released {
		*d = demandOf(head)
	}
}

// ownInCommon is true when others may be waiting for the key's own limit: it
// is a lock, or other keys use this key as theirs.
func (k *Key) ownInCommon() bool { return k.demand.own.Name != k.name || k.own.groups > 0 }

func (k *Key) inCommon() bool {
	return len(k.demand.shared) > 0 || k.demand.head.MaxReady > 0 || k.ownInCommon()
}

// ownNeeds is the key's need of its own bucket, if it does not take turns for
// that. The result lasts until the next call.
func (s *Scheduler) ownNeeds(k *Key) []need {
	s.needs = s.needs[:0]
	claim, own := k.demand.own, k.own
	steered := own.Override.Interval > 0 || own.Resumes() != 0
	if locked := claim.Name != k.name; locked && !steered || !locked && k.ownInCommon() {
		return s.needs
	}
	if own.Resumes() != 0 && own.Override.Interval == 0 && claim.Interval == 0 {
		// A held key resumes at the pace of its shared limits, whose bursts are others' too.
		for _, c := range k.demand.shared {
			if c.Price() > claim.Price() {
				claim = c
			}
		}
	}
	s.needs = append(s.needs, own.state(claim))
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
	return m.Batch.Size > 1 && m.Batch.Combine == head.Batch.Combine && m.Own.Name == head.Own.Name &&
		slices.EqualFunc(m.Shared, head.Shared, func(a, b header.Claim) bool { return a.Name == b.Name }) &&
		m.MaxReady == head.MaxReady && (m.MaxReady == 0 || m.Counted == head.Counted)
}

// gather lists a key's next release and makes its demand exact. It gives nil if
// some of the messages are not at hand. The result lasts until the next call.
func (s *Scheduler) gather(k *Key) []*Message {
	head := k.line.At(0)
	if head == nil {
		return nil
	}
	clear(s.batch)
	s.batch = append(s.batch[:0], head)
	for bytes := head.Bytes; len(s.batch) < min(head.batchPolicy().Size, k.line.Len()) && bytes < batching.MaxBytes; {
		m := k.line.At(len(s.batch))
		if m == nil {
			return nil
		}
		if Expired(m.Expires, s.now) {
			k.line.Expire(len(s.batch))
			continue
		}
		if bytes += m.Bytes; !m.mayFollow(head) || bytes > batching.MaxBytes {
			break
		}
		s.batch = append(s.batch, m)
	}
	d := &k.demand
	if *d = demandOf(head); len(s.batch) > 1 {
		d.own = batchClaim(s.batch, func(m *Message) header.Claim { return m.Own })
		d.shared = make([]header.Claim, len(head.Shared))
		for i := range head.Shared {
			d.shared[i] = batchClaim(s.batch, func(m *Message) header.Claim { return m.Shared[i] })
		}
		if !head.Batch.Combine {
			d.arrivals = len(s.batch)
		}
	}
	return s.batch
}

// batchClaim costs 1, or the sum of the stated costs, at the last message's pace.
func batchClaim(batch []*Message, of func(*Message) header.Claim) header.Claim {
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
