// Package qps reads what a message asks for, and decides who goes next.
//
// The Scheduler does no I/O and reads no clock. Its caller reports events
// (Arrive, Pulled, Confirmed, …), calls Advance, and carries out the Effects.
//
// # Lines
//
// A key has a line for each priority in use. A line is, from oldest to newest:
// messages loaded from its queue, messages stored in its queue, and messages
// that have never left memory (its back). The back spills to the queue oldest
// first, so whatever is in a queue is older than whatever of that line is still
// unacknowledged upstream, and order survives a crash.
//
// # Limits
//
// Every limit is a bucket whose tokens are nanoseconds: a release adds cost ×
// interval to its debt, and may go while the debt is within (burst − cost) ×
// interval. Messages that disagree about the rate thus share one bucket, and
// debt keeps its end time. A release that waited is dated up to 5 ms back, to
// when it was due, so late timers cost no throughput. Over any span T a limit
// therefore spends at most max(burst, largest cost) + rate × (T + 5 ms).
//
// # Fair turns
//
// A key first waits for what is its own. If it also needs limits that it has in
// common with others, it joins the party of keys that need the same ones. Keys
// within a party, and parties at a limit, take turns by self-clocked fair
// queueing (Golestani, 1994), a party weighing as much as its keys. Only a
// party's first key is looked at, so a release takes no scan. Shares are equal
// to within one release for each key.
package qps
