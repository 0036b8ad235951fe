package wire

import (
	"io"
	"time"
)

const (
	// A connection is busy from busyMessages in busySpan: 3,200 a second.
	busyMessages = 32
	busySpan     = 10 * time.Millisecond
	gatherTime   = 2 * time.Millisecond
)

// gatherer lets a busy connection's messages gather before each read. They then
// pass through the whole process, and back to the broker, in batches, which
// costs both sides far fewer wake-ups and system calls. A quiet one never waits.
type gatherer struct {
	source io.Reader
	// messages have been read since a time.
	messages int
	since    time.Time
	busy     bool
	// drained is true if the last read took all there was.
	drained bool
}

func (g *gatherer) Read(p []byte) (int, error) {
	if elapsed := time.Since(g.since); elapsed >= busySpan {
		g.busy = time.Duration(g.messages)*busySpan >= busyMessages*elapsed
		g.messages, g.since = 0, time.Now()
	}
	if g.busy && g.drained {
		time.Sleep(gatherTime)
	}
	n, err := g.source.Read(p)
	g.drained = n < len(p)
	return n, err
}
