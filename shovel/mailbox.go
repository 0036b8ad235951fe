package shovel

import "sync"

// mailbox passes items to one goroutine without ever blocking the sender. What
// is in it is bounded by the work in flight.
type mailbox[T any] struct {
	// ready has a signal whenever there may be items.
	ready chan struct{}
	mu    sync.Mutex
	items []T
	// taken is the last batch, whose memory is used again.
	taken []T
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{ready: make(chan struct{}, 1)} }

func (m *mailbox[T]) put(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	first := len(m.items) == 1
	m.mu.Unlock()
	if first {
		select {
		case m.ready <- struct{}{}:
		default:
		}
	}
}

func (m *mailbox[T]) empty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.items) == 0
}

// take gives all the items. They last until the next call.
func (m *mailbox[T]) take() []T {
	clear(m.taken)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items, m.taken = m.taken[:0], m.items
	return m.taken
}
