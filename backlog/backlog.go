package backlog

import (
	"time"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// Tuning sets the sizes of things. Tests shrink them to reach every path.
type Tuning struct {
	// CacheBytes is about the most memory for messages that are nearly due.
	CacheBytes int
	// PageBytes bounds a page, and ReadBytes the pages of one read.
	PageBytes, ReadBytes int
	// Deep is how many waiting messages earn a key a queue, of which there are at most MaxKeyQueues.
	Deep, MaxKeyQueues int
}

// DefaultTuning keeps the process within 256 MiB.
func DefaultTuning() Tuning {
	return Tuning{CacheBytes: 32 << 20, PageBytes: 256 << 10, ReadBytes: 2 << 20, Deep: 64, MaxKeyQueues: 32}
}

// Content is the caller's own record of a message.
type Content interface {
	// Request is what it asks for. It is the same pointer each time.
	Request() *qps.Message
	// Encode gives what Opener takes, and may use buffer for the head.
	Encode(buffer []byte) Payload
}

// Opener decodes an entry, whose memory it may keep.
type Opener func(*Entry) Content

// Receipt is the caller's name for a delivery.
type Receipt struct {
	Source int
	Tag    uint64
}

// Effects is what the caller must do after Advance. The slices are reused by the next one.
type Effects struct {
	// Changes are appended to the stored state. If SummaryChanged, a record is written even with none.
	Changes        State
	SummaryChanged bool
	// Releases are published in order, and each is reported Confirmed.
	Releases []*Release
	// Writes are published in order, and each is reported Written.
	Writes []*Write
	// Reads are reported Loaded.
	Reads []*Read
	// Done are deliveries that can be acknowledged.
	Done []Receipt
	// Acks are acknowledged, and Deletes deleted, once all changes so far are stored.
	Acks    []*Read
	Deletes []Queue
	// Declares are reported Declared, and Deletes Deleted.
	Declares []Queue
	// Probes are reported Probed.
	Probes []qps.Probe
	// Parked and Expired count messages, and Strays what was dropped from a queue for not being a page.
	Parked, Expired, Strays int
	// Fault means that this backlog cannot go on.
	Fault error
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// Backlog is all that waits. It is for one goroutine.
type Backlog struct {
	tuning    Tuning
	open      Opener
	scheduler *qps.Scheduler
	now       qps.Time
	// Messages and pages are numbered from firstID, so far up to lastID.
	firstID, lastID uint64
	stopping        bool

	table table
	// keys are those that have a message in memory, and touched those to look at again.
	keys      map[rowID]*key
	touched   []*key
	cache     cache
	arrivals  arrivals
	delays    delays
	store     store
	keyQueues keyQueues
	dead      dead
	survey    survey
	peeks     []*Peek
	// recovery is nil once all that earlier owners left has been read.
	recovery *recovery

	effects, spare Effects
}

// New makes a backlog whose releases may begin at opens. Give it the stored
// state with Restore, and then call Recover.
func New(tuning Tuning, open Opener, now, opens qps.Time) *Backlog {
	b := &Backlog{
		tuning: tuning, open: open, scheduler: qps.New(now, opens), now: now, lastID: uint64(now / 1000),
		table: newTable(), keys: map[rowID]*key{}, recovery: &recovery{},
	}
	b.cache.parked = map[uint64]*message{}
	b.dead = dead{done: map[uint64]struct{}{}, purged: map[string]uint64{}}
	b.keyQueues = keyQueues{byKey: map[string]*keyQueue{}, generation: now.Wall().UnixMilli()}
	b.delays.cutoff = qps.Never
	for i := range b.store.tiers {
		b.store.tiers[i].id.Tier = i
	}
	return b
}

func (b *Backlog) nextID() uint64 {
	b.lastID++
	return b.lastID
}

// SetTime gives the time of the events that follow. It never goes back.
func (b *Backlog) SetTime(now qps.Time) {
	b.now = now
	b.scheduler.SetTime(now)
}

// Conditions are what the caller learns of its surroundings as it runs.
type Conditions struct {
	// Step is the wall clock less the steady one.
	Step time.Duration
	// MaxStay is how long a page may lie in a queue, under a policy that would expire it; 0 for ever.
	MaxStay time.Duration
	// Prefetch is how many deliveries can be unacknowledged at once.
	Prefetch int
	// Importing is true while Arrive is given older messages out of order.
	Importing bool
}

// SetConditions applies to the events that follow.
func (b *Backlog) SetConditions(c Conditions) {
	if b.store.Importing && !c.Importing {
		b.sweepAll()
		b.effects.SummaryChanged = true
	}
	b.store.Conditions = c
}

// Advance does all that is due, and returns when it should next be called if
// no event comes first. Unless it is stopping, the caller must be allowed to release.
func (b *Backlog) Advance() (*Effects, qps.Time) {
	next := b.loadEntries()
	if !b.stopping {
		next = min(next, b.joinDelayed())
		b.scheduler.Advance()
	}
	next = min(next, b.parkArrivals())
	b.reviewKeys()
	if !b.stopping {
		b.advanceRecovery()
		b.forgetPurges()
		b.advancePeeks()
		next = min(next, b.surveyRows(), b.tendKeyQueues(), b.readTiers(), b.scheduler.Next())
	}
	next = min(next, b.sealPages())

	e := &b.spare
	*e = Effects{Releases: emptied(e.Releases), Writes: emptied(e.Writes), Reads: emptied(e.Reads), Done: e.Done[:0], Acks: emptied(e.Acks)}
	b.effects, b.spare = b.spare, b.effects
	e.Changes.State, e.Probes = b.scheduler.TakeChanges(), b.scheduler.TakeProbes()
	return e, next
}

// Probed reports a destination's ready messages; 0 if it does not exist.
func (b *Backlog) Probed(queue string, ready int) { b.scheduler.Probed(queue, ready) }

// Stop ends releases and reads, and parks all that has arrived, so that the next owner repeats nothing.
func (b *Backlog) Stop() { b.stopping = true }

// Stopping reports whether Stop has been called.
func (b *Backlog) Stopping() bool { return b.stopping }

// Busy reports whether any release, write or read has yet to be answered.
func (b *Backlog) Busy() bool { return b.cache.inFlight+len(b.store.writes)+len(b.store.reads) > 0 }
