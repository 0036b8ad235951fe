package state

import "iter"

// Gate keeps items, in order, until the changes made before each was added are stored.
type Gate[T any] struct{ waiting []gated[T] }

type gated[T any] struct {
	item    T
	version Version
}

// Add also has those changes written without delay.
func (g *Gate[T]) Add(j *Journal, items ...T) {
	for _, item := range items {
		g.waiting = append(g.waiting, gated[T]{item, j.Await()})
	}
}

// Open takes out and yields the items that need wait no longer.
func (g *Gate[T]) Open(j *Journal) iter.Seq[T] {
	return func(yield func(T) bool) {
		for len(g.waiting) > 0 && j.Stored(g.waiting[0].version) {
			item := g.waiting[0].item
			if g.waiting[0], g.waiting = (gated[T]{}), g.waiting[1:]; !yield(item) {
				return
			}
		}
	}
}
