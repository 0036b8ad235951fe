// Package heap is a min-heap whose items can be moved and removed.
package heap

import (
	"cmp"
	"container/heap"
)

// Item is a value's place in a Heap. Of equal ranks, the lower Tie is first.
type Item[Rank cmp.Ordered, T any] struct {
	Value T
	Rank  Rank
	Tie   uint64
	// place is 1 for the first, and 0 outside the heap.
	place int
}

// Queued reports whether the item is in a heap.
func (e *Item[Rank, T]) Queued() bool { return e.place > 0 }

// Before reports whether the item would come out first.
func (e *Item[Rank, T]) Before(other *Item[Rank, T]) bool {
	return e.Rank < other.Rank || e.Rank == other.Rank && e.Tie < other.Tie
}

// Heap has its first item at index 0.
type Heap[Rank cmp.Ordered, T any] []*Item[Rank, T]

// Put adds an item, or moves it after a change of rank.
func (h *Heap[Rank, T]) Put(e *Item[Rank, T]) {
	if !e.Queued() {
		*h = append(*h, e)
		e.place = len(*h)
	}
	heap.Fix(h, e.place-1)
}

// Remove takes an item out, if it is in.
func (h *Heap[Rank, T]) Remove(e *Item[Rank, T]) {
	if e.Queued() {
		heap.Remove(h, e.place-1)
	}
}

// The remaining methods are for container/heap.

func (h *Heap[Rank, T]) Len() int           { return len(*h) }
func (h *Heap[Rank, T]) Less(i, j int) bool { return (*h)[i].Before((*h)[j]) }
func (h *Heap[Rank, T]) Push(any)           { panic("Put appends by itself") }

func (h *Heap[Rank, T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (h *Heap[Rank, T]) Pop() any {
	last := len(*h) - 1
	(*h)[last].place = 0
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil
}
