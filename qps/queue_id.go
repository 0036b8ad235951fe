package qps

// QueueKind says what a backlog queue is for.
type QueueKind uint8

const (
	// LineQueue holds one key's messages of one priority, oldest first.
	LineQueue QueueKind = iota
	// StackQueue holds one segment of a lifo line.
	StackQueue
	// LockOverflow holds the messages of the many keys behind one lock.
	LockOverflow
	// SharedOverflow holds the messages of the many keys behind one shared limit.
	SharedOverflow
	// DelayRung holds messages whose x-delay has not passed.
	DelayRung
	// Anteroom holds the messages of lines whose queues are not made yet.
	Anteroom
)

// RetryPriority is the line of messages that a destination refused. They have
// paid already, and go before all others of their key.
const RetryPriority = 256

// QueueID identifies a backlog queue. It is stored with the queue, so that a
// new owner knows what each one holds without reading it.
type QueueID struct {
	Kind QueueKind
	// Name is the key, lock or shared limit: any bytes. A DelayRung and the Anteroom have none.
	Name string
	// Priority is 0 to RetryPriority.
	Priority int
	// Index numbers a stack's segments from the bottom, and rungs from the shortest.
	Index int
}

// ofLine is true for a queue that is part of a line. Messages from the others
// have yet to join theirs, like those from ingress.
func (id QueueID) ofLine() bool { return id.Kind == LineQueue || id.Kind == StackQueue }
