package backlog

import (
	"crypto/sha256"
	"fmt"
	"hash/maphash"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	bucketCount = 1 << 19
	// chunkRows leaves room for a chunk's names field in six of the allocator's 8 KiB pages.
	chunkRows = 511
	// A longer key is known by a digest, and kept whole only while they all fit in maxLongNames.
	shortName    = 64
	maxLongNames = 16 << 20
)

// row is all that is kept of a key with nothing in memory.
type row struct {
	// standing is stale while the key is open.
	standing qps.Standing
	// first is the lowest of count serials in a row, unless they are scattered.
	first  uint64
	oldest qps.Time
	// count is its waiting messages, and delayed those whose x-delay still runs.
	count, delayed uint32
	next           rowID
	// nameAt is the place of its identity in its chunk's names.
	nameAt uint16
	// tiers may hold its entries.
	tiers tierSet
	flags rowFlags
}

type rowFlags uint8

const (
	// scattered rows have their serials in table.scattered.
	scattered rowFlags = 1 << iota
	// open rows have a key in Backlog.keys.
	open
	// listed rows are in the stored state as parked.
	listed
	// inherited rows may have entries from an earlier owner.
	inherited
	// cutOff rows have a key queue that is out of reach.
	cutOff
)

// rowID counts from 1.
type rowID uint32

// table has a row for each key that has any message. It is a chained hash table
// because a Go map of a million keys would take half as much memory again, and
// all of it for the collector to walk.
type table struct {
	seed    maphash.Seed
	buckets []rowID
	chunks  []*chunk
	// Rows up to last have been used, and free heads the list of those that no longer are.
	last, free rowID
	used       int

	scattered map[rowID]serials
	longNames map[rowID]string
	longBytes int
	// one is scratch space for a row that is not scattered.
	one [2]run

	waiting, waitingKeys, delayed int
}

type chunk struct {
	// names has, from index 1, the length and then the bytes of each row's identity, and of some that are gone.
	names []byte
	rows  [chunkRows]row
}

func (c *chunk) name(r *row) []byte { return c.names[r.nameAt+1:][:c.names[r.nameAt]] }

// add makes room by leaving out the names that are gone.
func (c *chunk) add(r *row, name string) {
	if len(c.names)+1+len(name) > cap(c.names) {
		needed := 2 + len(name)
		for i := range c.rows {
			if c.rows[i].nameAt != 0 {
				needed += 1 + len(c.name(&c.rows[i]))
			}
		}
		names := make([]byte, 1, needed+needed/4+1024)
		for i := range c.rows {
			if old := &c.rows[i]; old.nameAt != 0 {
				name := c.name(old)
				old.nameAt, names = uint16(len(names)), append(append(names, byte(len(name))), name...)
			}
		}
		c.names = names
	}
	r.nameAt, c.names = uint16(len(c.names)), append(append(c.names, byte(len(name))), name...)
}

func newTable() table {
	return table{
		seed: maphash.MakeSeed(), buckets: make([]rowID, bucketCount),
		scattered: map[rowID]serials{}, longNames: map[rowID]string{},
	}
}

// identity is the name that a key has in the table.
func identity(key string) string {
	if len(key) <= shortName {
		return key
	}
	digest := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s…%x", key[:shortName/2], digest[:16])
}

func (t *table) row(id rowID) *row { return &t.chunks[id/chunkRows].rows[id%chunkRows] }

// identityOf lasts until a row is added.
func (t *table) identityOf(id rowID) []byte { return t.chunks[id/chunkRows].name(t.row(id)) }

func (t *table) name(id rowID) string {
	if name := t.identityOf(id); len(name) <= shortName || t.longNames[id] == "" {
		return string(name)
	}
	return t.longNames[id]
}

// link points at the id of the row with that identity, which is 0 if there is none.
func (t *table) link(identity string) *rowID {
	link := &t.buckets[maphash.String(t.seed, identity)%bucketCount]
	for *link != 0 && string(t.identityOf(*link)) != identity {
		link = &t.row(*link).next
	}
	return link
}

func (t *table) find(key string) rowID { return *t.link(identity(key)) }

func (t *table) findOrAdd(key string) (id rowID, added bool) {
	name := identity(key)
	link := t.link(name)
	if *link != 0 {
		return *link, false
	}
	if id = t.free; id != 0 {
		t.free = t.row(id).next
	} else if t.last, id = t.last+1, t.last+1; int(id/chunkRows) == len(t.chunks) {
		t.chunks = append(t.chunks, new(chunk))
	}
	*link, *t.row(id) = id, row{}
	t.chunks[id/chunkRows].add(t.row(id), name)
	if t.used++; len(key) > shortName && t.longBytes < maxLongNames {
		t.longNames[id] = key
		t.longBytes += len(key)
	}
	return id, true
}

// remove frees a row that has no messages.
func (t *table) remove(id rowID) {
	r, name := t.row(id), t.identityOf(id)
	if *t.link(string(name)) = r.next; len(name) > shortName {
		t.longBytes -= len(t.longNames[id])
		delete(t.longNames, id)
	}
	*r, t.free = row{next: t.free}, id
	if t.used--; t.used == 0 && len(t.chunks) > 1 {
		t.chunks, t.last, t.free = nil, 0, 0
	}
}

// serials lasts until the next call.
func (t *table) serials(id rowID) serials {
	switch r := t.row(id); {
	case r.flags&scattered != 0:
		return t.scattered[id]
	case r.count == 0:
		return t.one[:0]
	default:
		return append(t.one[:0], run{r.first, r.first + uint64(r.count)})
	}
}

func (t *table) ahead(id rowID, serial uint64) (n int, found bool) {
	r := t.row(id)
	if r.flags&scattered == 0 {
		return int(serial - r.first), serial-r.first < uint64(r.count)
	}
	return t.scattered[id].ahead(serial, int(r.count))
}

func (t *table) add(id rowID, some run, joined qps.Time) bool {
	s, added := t.serials(id).add(some)
	if !added {
		return false
	}
	if r := t.row(id); r.count == 0 || joined < r.oldest {
		r.oldest = joined
	}
	t.store(id, s, int(some.end-some.first))
	return true
}

func (t *table) take(id rowID, some run) int {
	s, removed := t.serials(id).remove(some)
	t.store(id, s, -removed)
	return removed
}

func (t *table) store(id rowID, s serials, change int) {
	r := t.row(id)
	t.waitingKeys -= int(min(r.count, 1))
	r.count = uint32(int(r.count) + change)
	t.waiting, t.waitingKeys = t.waiting+change, t.waitingKeys+int(min(r.count, 1))
	switch {
	case len(s) > 1 && r.flags&scattered == 0:
		s = append(serials(nil), s...)
		fallthrough
	case len(s) > 1:
		t.scattered[id], r.flags = s, r.flags|scattered
		return
	case r.flags&scattered != 0:
		delete(t.scattered, id)
		r.flags &^= scattered
	}
	if len(s) == 1 {
		r.first = s[0].first
	}
}

func (t *table) countDelayed(id rowID, change int) {
	r := t.row(id)
	r.delayed, t.delayed = uint32(int(r.delayed)+change), t.delayed+change
}
