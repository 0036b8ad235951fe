// Package qps decides who goes next.
//
// The Scheduler does no I/O, reads no clock and stores no message. Its caller
// opens a Key for each Line of waiting messages, reports events, and calls Advance.
//
// # Limits
//
// Every limit is a bucket whose tokens are nanoseconds: a release adds cost ×
// interval to its debt, and may go while the debt is within (burst − cost) ×
// interval. Messages that disagree about the rate thus share one bucket, and
// debt keeps its end time. A release that waited is dated up to 5 ms back, to
// when it was due, so late timers cost no throughput. Over any span T a limit
// therefore spends at most max(burst, largest cost) + rate × (T + 5 ms).
// Room in a destination queue, under qps-max-ready, is one more limit.
//
// # Fair turns
//
// A key first waits for what is its own. If it also needs limits that it has in
// common with others, it joins the group of keys that need the same ones. Keys
// within a group, and groups at a limit, take turns by self-clocked fair
// queueing (Golestani, 1994), a group weighing as much as its keys. Only a
// group's first key is looked at, so a release takes no scan. Shares are equal
// to within one release for each key.
//
// Unlike in the paper, a key's finish tag grows by its cost times the number of
// keys. The order is the same while that number is steady, and the distance
// between two tags is then the work between them, which gives a Forecast.
//
// # Closed keys
//
// A key whose next release is far off is closed, and shrinks to a Standing that
// the caller keeps. It keeps its debt, and its place in its group.
package qps
