// Package backlog knows where every waiting message is, and which page to read
// or write next. It does no I/O and reads no clock: its caller reports events,
// calls Advance, and carries out the Effects.
//
// # Pages and tiers
//
// A message that cannot go within moments is parked: it becomes an entry in a
// page, which is one broker message for many waiting ones. Pages lie in tiers,
// a fixed set of queues that each have a fixed wait. When a page has waited, it
// is read, each entry is written to the longest tier that brings it back before
// it can be due, and the page is acknowledged. Nothing is requeued.
//
// Arrivals all go to the first tier, in order. So what a crash leaves there is
// older than what it leaves in ingress.
//
// # Memory is a cache
//
// An entry that is nearly due is also kept in memory, where the scheduler sees
// it. Once it has gone, its id is noted in the stored state, and its entry is
// dropped when its page is next read.
//
// # Serials decide order
//
// A key's row in the table holds the serials of its waiting messages, which is
// enough to tell how many are ahead of any entry. Forecasts only decide which
// tier an entry goes to. If a key falls due and its next message is not in
// memory, a sweep reads the tiers that may hold it.
//
// # A new owner
//
// The table is rebuilt by reading every tier once. Keys that the stored state
// does not list as parked go on meanwhile. A deep backlog's own queue need not
// be read, since the state says which serials are in it.
package backlog
