// Package admin is how operators see and steer the owner: the commands that
// travel through the admin exchange, and a client that sends them.
//
// A command is a mandatory publish of a JSON Request, with its Verb as routing
// key and direct reply-to. Only the owner binds the verbs, so a command that
// comes back unrouted means that there is no owner.
package admin

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/problem"
)

// Verb names a command. It is the routing key, so that topic permissions can
// allow some commands and deny others.
type Verb string

// The commands.
const (
	VerbStatus Verb = "status"
	VerbPause  Verb = "pause"
	VerbResume Verb = "resume" // ends a pause and a hold
	VerbLimit  Verb = "limit"
	VerbPeek   Verb = "peek"
	VerbPurge  Verb = "purge"
)

// Verbs lists every command.
var Verbs = []Verb{VerbStatus, VerbPause, VerbResume, VerbLimit, VerbPeek, VerbPurge}

// Request holds the arguments of any command.
type Request struct {
	// Key names a key, lock or shared limit. With status it is optional, and
	// asks for that one alone, whether or not it is waiting.
	Key Text `json:"key,omitempty"`
	// Filter keeps the keys that contain it (status).
	Filter Text `json:"filter,omitempty"`
	// Limit is the most keys (status) or messages (peek) to return; 0 is a default.
	Limit int `json:"limit,omitempty"`
	// For ends a pause by itself; 0 waits for resume.
	For time.Duration `json:"for,omitempty"`
	// Rate is an override as in qps-rate; empty clears it (limit).
	Rate  string  `json:"rate,omitempty"`
	Burst float64 `json:"burst,omitempty"`
	// Sent asks for released messages in place of waiting ones, of any key if Key is empty (peek).
	Sent bool `json:"sent,omitempty"`
}

// PartType is the AMQP type of each part of a long Reply but the last.
const PartType = "rabbit-qps.part"

// Reply answers any command. Changes are answered once they are stored.
type Reply struct {
	Error    string    `json:"error,omitempty"`
	Status   *Status   `json:"status,omitempty"`
	Messages []Message `json:"messages,omitempty"`
	Purged   int       `json:"purged,omitempty"`
	// Unchanged is true if the command found nothing to change.
	Unchanged bool `json:"unchanged,omitempty"`
	// Notes are sentences for the operator: why nothing changed, or what still stops the key.
	Notes []string `json:"notes,omitempty"`
}

// Status is the owner's view.
type Status struct {
	Owner  Owner  `json:"owner"`
	Totals Totals `json:"totals"`
	// Keys are the waiting, paused, held and overridden ones, largest first.
	Keys []KeyStatus `json:"keys"`
	// Matched is how many keys there were before Limit cut the list.
	Matched int `json:"matched"`
	// Namespaces are the vhost's other installations; "" is the default one.
	Namespaces []string `json:"namespaces"`
	// Problems are what an operator must mend.
	Problems []problem.Problem `json:"problems"`
}

// Owner describes the instance that releases.
type Owner struct {
	Host      string    `json:"host"`
	PID       int       `json:"pid"`
	Version   string    `json:"version"`
	Namespace string    `json:"namespace"`
	QueueType string    `json:"queue_type"`
	Since     time.Time `json:"since"`
}

// Totals are one process's figures. Gauges are zero on a standby.
type Totals struct {
	Connected bool `json:"connected"`
	Owner     bool `json:"owner"`
	// Blocked is true while a resource alarm stops publishing.
	Blocked bool `json:"blocked"`

	// Counters, since the process started.
	Received     uint64 `json:"received"`
	Released     uint64 `json:"released"`
	Parked       uint64 `json:"parked"`
	DeadLettered uint64 `json:"dead_lettered"`
	Expired      uint64 `json:"expired"`
	Refused      uint64 `json:"refused"`
	Purged       uint64 `json:"purged"`
	Takeovers    uint64 `json:"takeovers"`
	// RuleMatches counts matches by rule name.
	RuleMatches map[string]uint64 `json:"rule_matches,omitempty"`

	// Gauges.
	Waiting     int `json:"waiting"`
	WaitingKeys int `json:"waiting_keys"`
	KeysInDebt  int `json:"keys_in_debt"`
	Delayed     int `json:"delayed"`
	// Dead and Unread are the lengths of the dead and ingress queues, a few seconds old.
	Dead              int     `json:"dead"`
	Unread            int     `json:"unread"`
	Queues            int     `json:"queues"`
	MemoryBytes       int     `json:"memory_bytes"`
	OldestWaitSeconds float64 `json:"oldest_wait_seconds"`
}

// KeyStatus describes one key, or a lock or shared limit that has
// a pause, a hold or an override.
type KeyStatus struct {
	Key     Text `json:"key"`
	Waiting int  `json:"waiting"`
	// Delayed counts the messages whose x-delay has not passed.
	Delayed int  `json:"delayed"`
	Paused  bool `json:"paused"`
	// PausedUntil is absent for a pause with no end.
	PausedUntil time.Time `json:"paused_until,omitzero"`
	HeldUntil   time.Time `json:"held_until,omitzero"`
	// LimitPerSecond is in tokens; 0 is no limit of its own, or none known.
	LimitPerSecond float64 `json:"limit_per_second"`
	Burst          float64 `json:"burst"`
	// LimitSource is "header", "rule", "override", or empty if none is known.
	LimitSource string `json:"limit_source"`
	// ActualPerSecond is messages released, averaged over the last few seconds or releases.
	ActualPerSecond float64 `json:"actual_per_second"`
	// WaitsOn is "own limit", "lock", "shared limit", "pause", "hold", "batch",
	// "destination", "broker", or empty if nothing waits.
	WaitsOn string `json:"waits_on"`
	// WaitsOnName names the lock, shared limit or destination; for a pause or hold, only if that is not the key's own.
	WaitsOnName       Text    `json:"waits_on_name,omitempty"`
	OldestWaitSeconds float64 `json:"oldest_wait_seconds"`
	// DrainSeconds is an estimate; -1 if there is none, as in a pause with no end.
	DrainSeconds float64 `json:"drain_seconds"`
}

// Message is a waiting, released or dead message, for people to look at.
type Message struct {
	Key         Text `json:"key"`
	Exchange    Text `json:"exchange,omitempty"`
	Destination Text `json:"destination"`
	// At is when it was first read, released, or found undeliverable.
	At time.Time `json:"at"`
	// Error is why a dead letter is one.
	Error      Text            `json:"error,omitempty"`
	Properties map[string]Text `json:"properties,omitempty"`
	Headers    TextMap         `json:"headers,omitempty"`
	// Body is cut at MaxBodyShown; Size is its whole length.
	Body Text `json:"body"`
	Size int  `json:"size"`
}

// MaxBodyShown is how much of a body a Message carries.
const MaxBodyShown = 4096
