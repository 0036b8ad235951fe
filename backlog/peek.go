package backlog

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// Peek collects a key's next messages, and after them its delayed ones, as their pages are read.
type Peek struct {
	key string
	// Of most messages, each body is cut at bodyBytes.
	most, bodyBytes int
	found           []Glimpse
	seen            roaring64.Bitmap
	// waiting and delayed count those still to be seen.
	waiting, delayed int
	// last is the serial of the last waiting one that is wanted.
	last uint64
}

// Glimpse is an entry whose body has been cut short.
type Glimpse struct {
	Entry
	// Size is the length of the whole body.
	Size int
}

// Peek starts a look at a key, which EndPeek must follow. It must be Recovered.
func (b *Backlog) Peek(key string, most, bodyBytes int) *Peek {
	p, id := &Peek{key: key, most: most, bodyBytes: bodyBytes}, b.table.find(key)
	if id == 0 {
		return p
	}
	r := b.table.row(id)
	if p.waiting = min(most, int(r.count)); p.waiting < most {
		p.delayed = int(r.delayed)
	}
	if p.waiting > 0 {
		p.last = b.table.serials(id).nth(p.waiting - 1)
	}
	if k := b.keyAt(id); k != nil {
		for _, m := range k.loaded[:min(most, len(k.loaded))] {
			p.see(new(b.entryOf(m)))
		}
	}
	for _, timer := range b.delays.loaded {
		if timer.Value.Key == key {
			p.see(new(b.entryOf(timer.Value)))
		}
	}
	if !p.Whole() {
		b.peeks = append(b.peeks, p)
		b.sweep(r.tiers, true)
	}
	return p
}

// Whole reports whether all that is wanted has been seen.
func (p *Peek) Whole() bool { return p.waiting <= 0 && p.delayed <= 0 }

func (p *Peek) see(e *Entry) {
	if e.Serial > p.last || e.Serial == 0 && p.delayed <= 0 || !p.seen.CheckedAdd(e.ID) {
		return
	}
	if e.Serial == 0 {
		p.delayed--
	} else {
		p.waiting--
	}
	g := Glimpse{*e, len(e.Body)}
	g.Head, g.Body = bytes.Clone(e.Head), bytes.Clone(e.Body[:min(len(e.Body), p.bodyBytes)])
	if p.found = append(p.found, g); len(p.found) > 2*p.most {
		p.trim()
	}
}

func (p *Peek) trim() {
	// The serial of a delayed one wraps round to the highest.
	slices.SortFunc(p.found, func(x, y Glimpse) int {
		return cmp.Or(cmp.Compare(x.Serial-1, y.Serial-1), cmp.Compare(x.Joined, y.Joined))
	})
	p.found = p.found[:min(len(p.found), p.most)]
}

// EndPeek gives what has been seen, in order.
func (b *Backlog) EndPeek(p *Peek) []Glimpse {
	b.peeks = without(b.peeks, p)
	p.trim()
	return p.found
}

func (b *Backlog) showPeeks(e *Entry) {
	for _, p := range b.peeks {
		if p.key == e.Key {
			p.see(e)
		}
	}
}

// peekReaches reports whether a peek wants the message with so many ahead of it.
func (b *Backlog) peekReaches(key string, ahead int) bool {
	return slices.ContainsFunc(b.peeks, func(p *Peek) bool { return p.key == key && ahead < p.most && p.waiting > 0 })
}

// advancePeeks stops waiting for messages that have gone before they were seen.
func (b *Backlog) advancePeeks() {
	for _, p := range b.peeks {
		id := b.table.find(p.key)
		if id == 0 || b.table.row(id).count == 0 || b.table.serials(id)[0].first > p.last {
			p.waiting = 0
		}
		if id == 0 || b.table.row(id).delayed == 0 {
			p.delayed = 0
		}
	}
}
