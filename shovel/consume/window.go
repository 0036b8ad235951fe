package consume

import (
	"context"
	"sync/atomic"
)

// windowBytes bounds the bodies that a connection has delivered and that are not done, but for one.
const windowBytes = 16 << 20

// Window stops a connection from being read while too much of it is in memory.
// A prefetch cannot do that, since it counts messages and not bytes.
type Window struct {
	bytes atomic.Int64
	room  chan struct{}
}

// NewWindow is empty.
func NewWindow() *Window { return &Window{room: make(chan struct{}, 1)} }

func (w *Window) add(bytes int) {
	if w == nil {
		return
	}
	if now := w.bytes.Add(int64(bytes)); now < windowBytes && now-int64(bytes) >= windowBytes {
		select {
		case w.room <- struct{}{}:
		default:
		}
	}
}

// Await returns when there is room, or ctx ends.
func (w *Window) Await(ctx context.Context) {
	for w.bytes.Load() >= windowBytes && ctx.Err() == nil {
		select {
		case <-w.room:
		case <-ctx.Done():
		}
	}
}
