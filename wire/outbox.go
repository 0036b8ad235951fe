package wire

import (
	"bytes"
	"io"
	"sync"
)

const chunkBytes = 128 << 10

// chunks spare large bodies the copying of a growing buffer, and are given back when idle.
var chunks = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, chunkBytes)) }}

// outbox is a writer that never blocks. Whatever gathers during one write to
// the network goes out in the next, so a busy connection makes few system calls.
type outbox struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting []*bytes.Buffer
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
	for rest := p; len(rest) > 0; {
		if len(o.waiting) == 0 || o.waiting[len(o.waiting)-1].Available() == 0 {
			chunk, _ := chunks.Get().(*bytes.Buffer)
			o.waiting = append(o.waiting, chunk)
		}
		last := o.waiting[len(o.waiting)-1]
		n, _ := last.Write(rest[:min(len(rest), last.Available())])
		rest = rest[n:]
	}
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
	var batch []*bytes.Buffer
	for {
		if batch = o.swap(batch[:0]); batch == nil {
			return
		}
		for i, chunk := range batch {
			// This leaves the chunk empty.
			if _, err := chunk.WriteTo(w); err != nil {
				o.stop(err)
				return
			}
			chunks.Put(chunk)
			batch[i] = nil
		}
	}
}

// swap waits for bytes to send and trades an empty list for them. It returns nil after stop.
func (o *outbox) swap(empty []*bytes.Buffer) []*bytes.Buffer {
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
