package qps

// Effects is what the caller must do after Advance. Every message in it is
// reported Settled once it has been acknowledged or returned. The slices are
// reused by the next Advance.
type Effects struct {
	// Debts and Controls are appended to the stored state.
	Debts    []Debt
	Controls []Control
	// Releases are published in order, and each is reported Confirmed.
	Releases []*Release
	// Parks are published in order, and each is reported Parked.
	Parks []Park
	// Returns go back, in order, to the queues that they were pulled from,
	// before any of Pulls is begun.
	Returns []*Message
	// Drops are not delivered.
	Drops []Drop
	// Pulls are reported Pulled.
	Pulls []Pull
	// Declares are reported Declared, and Deletes Deleted or Kept.
	Declares, Deletes []*Queue
	// Probes name destination queues whose ready messages are reported Probed.
	Probes []string
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

func (e *Effects) reset() {
	*e = Effects{
		Debts: e.Debts[:0], Controls: emptied(e.Controls), Releases: emptied(e.Releases),
		Parks: emptied(e.Parks), Returns: emptied(e.Returns), Drops: emptied(e.Drops), Pulls: emptied(e.Pulls),
		Declares: emptied(e.Declares), Deletes: emptied(e.Deletes), Probes: emptied(e.Probes),
	}
}

// Park moves a message to the end of a queue.
type Park struct {
	Message *Message
	To      *Queue
	// behind is a key that had made so many releases by then.
	behind   *key
	releases int
}

// Fenced reports whether the park should wait, and all after it: an older
// message of its key is not confirmed yet, and a crash must not leave that one
// in ingress with this one in the queue.
func (p Park) Fenced() bool {
	return p.behind != nil && p.behind.meter.count-p.behind.unconfirmed < p.releases
}

// Pull reads the front of a queue.
type Pull struct {
	From *Queue
	// Count is the most messages to read, and Bytes about the most memory.
	Count, Bytes int
	// Returned counts the Returns since the last pull, which a quorum queue takes
	// in late. It holds at least Expect once it has. Both are otherwise 0.
	Returned, Expect int
	// InTurn pulls must reach the queue after its earlier Returns.
	InTurn bool
	// Discard purges the queue in place of reading it.
	Discard bool
}

// Drop is a message that leaves without a release.
type Drop struct {
	Message *Message
	Why     DropReason
}

// DropReason says why a message is not delivered.
type DropReason uint8

const (
	// Expired messages ran out of time while waiting.
	Expired DropReason = iota
	// Purged messages were discarded by an operator.
	Purged
	// Unreadable messages were pulled with no key, and are dead letters.
	Unreadable
)
