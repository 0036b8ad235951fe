// Package mailbox passes items to one goroutine without ever blocking the sender.
package mailbox

import "sync"

// Mailbox has no bound of its own, so senders must bound their work in flight.
type Mailbox[T any] struct {
	// Ready has a signal whenever there may be items.
	Ready chan struct{}

	mu    sync.Mutex
	items []T
	// taken is the last batch, whose memory is used again.
	taken []T
}

// New returns an empty mailbox.
func New[T any]() *Mailbox[T] { return &Mailbox[T]{Ready: make(chan struct{}, 1)} }

// Put adds an item. Any goroutine may call it.
func (m *Mailbox[T]) Put(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	first := len(m.items) == 1
	m.mu.Unlock()
	if first {
		select {
		case m.Ready <- struct{}{}:
		default:
		}
	}
}

// Take returns all the items, oldest first. The slice lasts until the next call.
func (m *Mailbox[T]) Take() []T {
	clear(m.taken)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items, m.taken = m.taken[:0], m.items
	return m.taken
}
