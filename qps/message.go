package qps

// Parcel is the caller's own record of a message.
type Parcel interface {
	// Bytes is the memory that the message takes. It does not change.
	Bytes() int
}

// Message is a message that the scheduler has been given and the caller has
// not yet reported Settled.
type Message struct {
	Spec
	Parcel Parcel
	// Joined is when it joins its line: when it was first read, plus x-delay.
	Joined Time
	// Expires is 0 for a message that does not.
	Expires Time
	// Entered is when it entered an overflow, or a rung of the delay ladder.
	Entered Time

	// from is the queue that it was pulled from; nil for ingress.
	from *Queue
	// taken is when it came into memory.
	taken   Time
	serial  uint64
	bytes   int
	waiting bool
}

// Waiting reports whether it is in memory with no next hop decided.
func (m *Message) Waiting() bool { return m.waiting }

// paid is true once a destination has refused it.
func (m *Message) paid() bool { return m.Priority == RetryPriority }

func (m *Message) expired(now Time) bool { return m.Expires != 0 && now > m.Expires }

// outline is what is worth remembering of a message that leaves memory.
func (m *Message) outline() *Message {
	return &Message{Spec: m.Spec, Joined: m.Joined, Entered: m.Entered}
}
