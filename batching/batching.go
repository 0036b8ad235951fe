// Package batching decides when a batch may go, and joins the bodies of a
// combined one. It does no I/O and reads no clock.
package batching

import "time"

const (
	// MaxSize is the most messages in a batch.
	MaxSize = 10_000
	// MaxBytes cuts a batch short, since all of it is in memory when it goes.
	MaxBytes = 64 << 20
)

// Policy is what a message asks of the batch that it starts.
type Policy struct {
	// Size is 1 for a message that goes alone.
	Size    int
	Timeout time.Duration
	Combine bool
}

// Wait is how much longer a batch has to fill, given how many messages wait
// and how long the first one has. Later messages never extend it.
func (p Policy) Wait(waiting int, waited time.Duration) time.Duration {
	if waiting >= p.Size {
		return 0
	}
	return max(0, p.Timeout-waited)
}
