package backlog

import (
	"bytes"
	"time"

	"github.com/rabbit-qps/rabbit-qps/batching"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// horizon is how long before it is due a message is kept in memory, while there is plenty.
	horizon = 2 * time.Second
	// No key is expected to go faster than this, even with no limit.
	timePerMessage, timePerByte = 30 * time.Microsecond, 6 * time.Nanosecond
	// messageOverhead is the memory of a message that has not been decoded, without its payload.
	messageOverhead = 300
	// keyOverhead is the memory of an open key.
	keyOverhead = 1400
	// smallMessage is the size below which messages have a budget of their own.
	smallMessage = 64 << 10
)

// cache counts the messages that are in memory.
type cache struct {
	// parked has those that also have an entry, by id.
	parked map[uint64]*message
	// bytes are those of waiting messages, and largeBytes of those that are not small.
	bytes, largeBytes int
	inFlight          int
	// overdrawn is the one key that may go past the budget, to gather a large batch.
	overdrawn *key
}

// outlook is a waiting message's prospects.
type outlook struct {
	// wake is no later than it could go.
	wake  qps.Time
	ahead int
	// next is true if it is part of its key's next release.
	next bool
}

func (b *Backlog) outlook(id rowID, ahead, size int) outlook {
	f := b.scheduler.Forecast(b.standing(id))
	wake := f.At(ahead)
	if ahead >= f.Batch {
		wake = max(wake, b.now.Add(time.Duration(ahead)*(timePerMessage+time.Duration(size)*timePerByte)))
	}
	return outlook{max(wake, b.now), ahead, ahead < f.Batch}
}

func (b *Backlog) outlookOf(id rowID, e *Entry, size int) outlook {
	ahead, _ := b.table.ahead(id, e.Serial)
	o := b.outlook(id, ahead, size)
	if e.Expires != 0 && !isLIFO(e.Serial) && lineOfSerial(e.Serial) == lineOfSerial(b.table.serials(id)[0].first) {
		// Those ahead of it are likely to expire first, which brings its turn.
		o.wake = min(o.wake, max(e.Expires, b.now))
	}
	return o
}

// freeBytes is the room for a message of some size. Large ones take none from small ones.
func (b *Backlog) freeBytes(size int) int {
	used := b.cache.bytes
	if k := b.cache.overdrawn; k != nil {
		used -= k.bytes
	}
	if size < smallMessage {
		used = min(used, b.cache.bytes-b.cache.largeBytes)
	}
	return b.tuning.CacheBytes - used - len(b.keys)*keyOverhead
}

func (c *cache) count(m *message, sign int) {
	if m.key.bytes, c.bytes = m.key.bytes+sign*m.bytes, c.bytes+sign*m.bytes; m.bytes >= smallMessage {
		c.largeBytes += sign * m.bytes
	}
}

// wants reports whether a message should be in memory, if it is due within the
// span. The less memory is free, the sooner it must be due. k may be nil.
func (b *Backlog) wants(k *key, o outlook, size int, within time.Duration) bool {
	until, budget, free, has := o.wake.Sub(b.now), b.tuning.CacheBytes, b.freeBytes(size), 0
	if k != nil {
		has = k.bytes
	}
	switch {
	case until > within || b.stopping:
		return false
	case !o.next || !k.atHand(o.ahead):
		return (o.ahead+1)*size < budget/2 && has < budget*3/4 && size < free && until.Seconds() <= within.Seconds()*float64(free)/float64(budget)
	case o.ahead == 0 && size < smallMessage:
		return free > -budget/2
	case o.ahead == 0 || has < budget/2 && free > 0:
		return free > 0 || has >= size && free+size > 0
	case b.cache.overdrawn == nil:
		b.cache.overdrawn = k
	}
	return b.cache.overdrawn == k && has < batching.MaxBytes+budget
}

// remember makes a message of an entry that has just been read.
func (b *Backlog) remember(e *Entry, from *page) *message {
	m := &message{Entry: *e, page: from, arrived: b.now, bytes: messageOverhead + e.size()}
	if m.Head = bytes.Clone(e.Head); !b.isLone(e) {
		m.Body = bytes.Clone(e.Body)
	}
	b.cache.parked[m.ID] = m
	return m
}

// evict takes a waiting message out of memory. Its entry must be up to date.
func (b *Backlog) evict(m *message) {
	b.unload(m)
	b.forget(m)
	b.lineChanged(m.key.id)
}
