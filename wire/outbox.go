package wire

import (
	"io"
	"sync"
)

// largestKeptBuffer is the most memory that each of an outbox's two buffers keeps between writes.
const largestKeptBuffer = 256 << 10

// outbox is a writer that never blocks. Whatever gathers during one write to
// the network goes out in the next, so a busy connection makes few system calls.
type outbox struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	err     error // once set, nothing more is sent
}

func newOutbox(w io.Writer) *outbox {
	o := &outbox{}
	o.changed.L = &o.mu
	go o.send(w)
	return o
}

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return 0, o.err
	}
	o.waiting = append(o.waiting, p...)
	o.changed.Signal()
	return len(p), nil
}

// stop drops what is waiting, and fails later writes with err.
func (o *outbox) stop(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err == nil {
		o.err, o.waiting = err, nil
		o.changed.Signal()
	}
}

func (o *outbox) send(w io.Writer) {
	var batch []byte
	for {
		if batch = o.swap(batch[:0]); batch == nil {
			return
		}
		if _, err := w.Write(batch); err != nil {
			o.stop(err)
		}
		if cap(batch) > largestKeptBuffer {
			batch = nil
		}
	}
}

// swap waits for bytes to send and trades an empty buffer for them. It returns nil after stop.
func (o *outbox) swap(empty []byte) []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.waiting) == 0 && o.err == nil {
		o.changed.Wait()
	}
	if o.err != nil {
		return nil
	}
	batch := o.waiting
	o.waiting = empty
	return batch
}
