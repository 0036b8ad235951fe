package qps

import "github.com/rabbit-qps/rabbit-qps/qps/header"

// Message is what the scheduler needs to know of a waiting message.
type Message struct {
	header.Spec
	// Joined is when it joins its line: when it was first read, plus x-delay.
	Joined Time
	// Expires is 0 for a message that does not.
	Expires Time
	// Bytes is the memory that it takes.
	Bytes int
}

// Line is one key's waiting messages, in the order of release.
type Line interface {
	// Len counts them all, at hand or not.
	Len() int
	// At is nil unless that message and all before it are at hand.
	At(i int) *Message
	// Oldest is when the longest-waiting one joined.
	Oldest() Time
	// Take removes the first n, which go as r.
	Take(n int, r *Release)
	// Expire removes one that has run out of time.
	Expire(i int)
}

// Expired reports whether a message with that expiry has run out of time.
func Expired(expires, now Time) bool { return expires != 0 && now > expires }
