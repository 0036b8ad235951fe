package qps

import (
	"cmp"
	"container/heap"
)

// entry is a value's place in a ranking. Equal ranks go by serial.
type entry[Rank cmp.Ordered, T any] struct {
	value  T
	rank   Rank
	serial uint64
	// place is 1 for the first, and 0 outside the ranking.
	place int
}

func (e *entry[Rank, T]) ranked() bool { return e.place > 0 }

func (e *entry[Rank, T]) before(other *entry[Rank, T]) bool {
	return e.rank < other.rank || e.rank == other.rank && e.serial < other.serial
}

// ranking is a min-heap whose entries can be moved and removed.
type ranking[Rank cmp.Ordered, T any] []*entry[Rank, T]

// put adds an entry, or moves it after a change of rank.
func (r *ranking[Rank, T]) put(e *entry[Rank, T]) {
	if !e.ranked() {
		*r = append(*r, e)
		e.place = len(*r)
	}
	heap.Fix(r, e.place-1)
}

func (r *ranking[Rank, T]) remove(e *entry[Rank, T]) {
	if e.ranked() {
		heap.Remove(r, e.place-1)
	}
}

func (r *ranking[Rank, T]) Len() int           { return len(*r) }
func (r *ranking[Rank, T]) Less(i, j int) bool { return (*r)[i].before((*r)[j]) }
func (r *ranking[Rank, T]) Push(any)           { panic("put appends by itself") }

func (r *ranking[Rank, T]) Swap(i, j int) {
	s := *r
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (r *ranking[Rank, T]) Pop() any {
	last := len(*r) - 1
	(*r)[last].place = 0
	(*r)[last] = nil
	*r = (*r)[:last]
	return nil
}
