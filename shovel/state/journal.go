package state

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/rabbit-qps/rabbit-qps/backlog"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	// lazily is the least time between two writes that nothing waits for. A crash repeats about so much traffic.
	lazily       = 25 * time.Millisecond
	compactEvery = 5 * time.Second
	// A write takes parts of a snapshot until it has this many items.
	snapshotItems = 10_000
)

// Version stands for all the changes up to some moment.
type Version uint64

// Journal decides what to write to the state's queue, and what to remove. It
// does no I/O. One write is under way at a time, and takes all that has gathered.
type Journal struct {
	source *backlog.Backlog
	// recordBytes bounds a record.
	recordBytes int
	number      uint64

	unwritten backlog.State
	// The changes up to stored are in the queue, and those up to writing on their way.
	latest, writing, stored Version
	urgent                  bool
	// unconfirmed counts the records of the write under way, which began at written.
	unconfirmed int
	written     qps.Time

	// records and bytes are what is in the queue, but for the superseded records at its front.
	records, bytes, superseded int
	// nameBytes is the length of a typical control's name, and summaryBytes the size of a record with no items.
	nameBytes, summaryBytes int
	// part is the next of the running snapshot, or -1. removing is true from its end until Removed.
	part            int
	firstKept       uint64
	removing, stale bool
	compacted       qps.Time
	step            time.Duration
}

// Found is what earlier owners stored, besides what Open has restored.
type Found struct {
	backlog.Summary
	// Trusted is false if there is no record of this format.
	Trusted bool
	// Unreadable counts messages that are no records.
	Unreadable int
	// PurgedAt is, from format 1, when each key's messages in overflow queues were purged.
	PurgedAt map[string]qps.Time
}

// Open restores the bodies in the queue to a new backlog, and lets go of each as it does.
func Open(source *backlog.Backlog, bodies [][]byte, now Moment, recordBytes int) (_ *Journal, found Found, _ error) {
	j := &Journal{source: source, recordBytes: recordBytes, records: len(bodies), part: -1, step: now.Wall.Sub(now.Steady)}
	slices.SortStableFunc(bodies, func(a, b []byte) int { return cmp.Compare(numberOf(a), numberOf(b)) })
	var old format1
	for i, body := range bodies {
		if len(body) > 0 && body[0] == 1 && old.add(body, now) == nil {
			bodies[i] = nil
		}
	}
	var converted backlog.State
	converted.State, found.PurgedAt = old.convert()
	source.Restore(converted)
	for i, body := range bodies {
		if bodies[i] = nil; body == nil {
			continue
		}
		switch record, err := Decode(body, now); {
		case errors.Is(err, ErrNewer):
			return nil, found, err
		case err != nil:
			found.Unreadable++
		default:
			source.Restore(record.State)
			j.number, j.bytes, found.Summary, found.Trusted = record.Number, j.bytes+len(body), record.Summary, true
		}
	}
	// Each owner that reads a record counts against a policy's delivery limit.
	j.stale = j.records > 0
	return j, found, nil
}

// Append takes the changes in a backlog's effects. With none, it writes a record only if forced.
func (j *Journal) Append(changes backlog.State, force bool) {
	if changes.Len() > 0 || force {
		j.unwritten.Append(changes)
		j.latest++
	}
}

// Await gives the version of all changes so far, and has them written without delay.
func (j *Journal) Await() Version {
	j.urgent = j.urgent || j.latest > j.writing
	return j.latest
}

// Stored reports whether a version is in the queue.
func (j *Journal) Stored(v Version) bool { return v <= j.stored }

// Next gives the records to write now, each to be reported Confirmed, and when to ask again.
func (j *Journal) Next(now Moment) (bodies [][]byte, next qps.Time) {
	if j.unconfirmed > 0 || j.latest == j.writing && j.part < 0 {
		return nil, qps.Never
	}
	if due := j.written.Add(lazily); due > now.Steady && !j.urgent && j.part < 0 {
		return nil, due
	}
	r := Record{Summary: j.source.Summary(), State: j.unwritten}
	changed := j.latest > j.writing
	j.unwritten, j.writing, j.urgent, j.written = backlog.State{}, j.latest, false, now.Steady
	for ; j.part >= 0 && j.part < qps.Parts && r.Len() < snapshotItems; j.part++ {
		r.Append(j.source.Snapshot(j.part))
	}
	for _, c := range r.Controls {
		j.nameBytes += (len(c.Name) - j.nameBytes + 7) / 8
	}
	for _, p := range r.Purges {
		j.nameBytes += (len(p.Key) - j.nameBytes + 7) / 8
	}
	for first := changed || len(r.KeyQueues) > 0 || r.Importing; first || r.Len() > 0; first = false {
		j.number++
		r.Number = j.number
		body := r.Encode(now, j.recordBytes)
		bodies, j.bytes = append(bodies, body), j.bytes+len(body)
	}
	j.summaryBytes, j.unconfirmed = len(r.Encode(now, 0)), len(bodies)
	if len(bodies) == 0 {
		j.wrote()
	}
	return bodies, qps.Never
}

// Confirmed reports that the queue has taken a record.
func (j *Journal) Confirmed() {
	j.records++
	if j.unconfirmed--; j.unconfirmed == 0 {
		j.wrote()
	}
}

func (j *Journal) wrote() {
	if j.stored = j.writing; j.part == qps.Parts {
		j.part = -1
	}
}

// TakeSuperseded is how many records to remove from the front of the queue, which is then reported Removed.
func (j *Journal) TakeSuperseded() (n int) {
	if j.part >= 0 || j.superseded == 0 {
		return 0
	}
	n, j.superseded, j.removing = j.superseded, 0, true
	return n
}

// FirstKept is the number of the last snapshot's first record.
func (j *Journal) FirstKept() uint64 { return j.firstKept }

// Removed reports that the superseded records are gone.
func (j *Journal) Removed() { j.removing = false }

// Compact starts a snapshot if most of the queue is out of date. Call it now and then, once the backlog is complete.
func (j *Journal) Compact(now Moment) {
	if j.part >= 0 || j.removing || j.superseded > 0 {
		return
	}
	controls, others := j.source.SnapshotSize()
	needed := others*itemBytes + controls*(controlBytes+j.nameBytes)
	if needed > 0 {
		needed += j.summaryBytes
	}
	bloated := j.bytes > 2*needed || j.records > 1000+needed/4096
	// A record's times are wrong once the wall clock has been moved.
	step := now.Wall.Sub(now.Steady)
	if j.stale || bloated && now.Steady.Sub(j.compacted) >= compactEvery || (step-j.step).Abs() > qps.Settling {
		j.part, j.superseded, j.stale, j.compacted, j.step = 0, j.records+j.unconfirmed, false, now.Steady, step
		j.records, j.bytes, j.firstKept = -j.unconfirmed, 0, j.number+1
	}
}

// Mark is what the queue surely holds, to compare a later count with.
type Mark struct {
	Records   int
	compacted qps.Time
	version   Version
}

// Mark has no records while some are being removed.
func (j *Journal) Mark() Mark {
	if j.part >= 0 || j.removing || j.superseded > 0 {
		return Mark{compacted: -1}
	}
	return Mark{j.records, j.compacted, j.stored}
}

// Counted takes the queue's length, counted after a Mark. If someone has purged
// the queue, it reports that, and the next Compact writes everything again.
func (j *Journal) Counted(before Mark, found int) (purged bool) {
	if before.compacted != j.compacted {
		return false
	}
	if purged = found < before.Records; before.version == j.writing {
		j.records = found
	} else if purged {
		// Too high a count would have the snapshot removed with what it replaces.
		j.records = 0
	}
	j.stale = j.stale || purged
	return purged
}
