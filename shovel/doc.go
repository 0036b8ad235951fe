// Package shovel is the running service: it feeds the broker's events to package
// backlog, and carries out its decisions.
//
// A session is one set of connections, from dialling to the first fault.
// Start-up, reconnection and failover are all a new session, which rebuilds
// everything from the broker. While a session holds the lease, its owner runs
// one event loop that never blocks. Whatever waits for the broker runs in a
// goroutine beside it, and posts an event; events.go lists them all.
package shovel
