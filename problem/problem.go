// Package problem keeps the faults that only an operator can mend.
package problem

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// Kind is a class of problem, and the label of its metric.
type Kind string

// The kinds of problem.
const (
	StrayBinding Kind = "stray_binding"
	Permission   Kind = "permission"
	Rules        Kind = "rules"
	Policy       Kind = "policy"
	Alarm        Kind = "alarm"
	Failover     Kind = "failover"
	Startup      Kind = "startup"
)

// Kinds lists every Kind, so that each series of the metric starts at zero.
var Kinds = []Kind{StrayBinding, Permission, Rules, Policy, Alarm, Failover, Startup}

// maxPerKind bounds the board, since publishers choose some of the subjects.
const maxPerKind = 100

// Problem is one thing to mend. Its texts may contain names that users chose,
// so whoever makes them quotes those names.
type Problem struct {
	Kind Kind `json:"kind"`
	// Subject tells problems of one kind apart: a queue, a policy or a file.
	Subject string `json:"subject"`
	// Detail says what is wrong, and what follows from it.
	Detail string `json:"detail"`
	// Mend is a shell command that mends it.
	Mend  string    `json:"mend"`
	Since time.Time `json:"since"`
	// Until ends it without a Clear, unless it is zero.
	Until time.Time `json:"-"`
}

type id struct {
	kind    Kind
	subject string
}

// Board holds the problems that stand. It is safe for concurrent use.
type Board struct {
	log      *slog.Logger
	mu       sync.Mutex
	standing map[id]Problem
}

// NewBoard logs each problem once, as it is raised.
func NewBoard(log *slog.Logger) *Board { return &Board{log: log, standing: map[id]Problem{}} }

// Raise adds a problem, or renews one that stands.
func (b *Board) Raise(p Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.raise(p)
}

func (b *Board) raise(p Problem) {
	b.expire()
	old, stands := b.standing[id{p.Kind, p.Subject}]
	if !stands && b.count(p.Kind) >= maxPerKind {
		return
	}
	if p.Since = old.Since; !stands {
		p.Since = time.Now()
	}
	if old.Detail != p.Detail {
		b.log.Warn("problem: "+p.Detail, "kind", p.Kind, "mend", p.Mend)
	}
	b.standing[id{p.Kind, p.Subject}] = p
}

// Clear ends a problem, if it stands.
func (b *Board) Clear(kind Kind, subject string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.standing, id{kind, subject})
}

// Replace makes found the only problems of a kind.
func (b *Board) Replace(kind Kind, found []Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.standing, func(i id, _ Problem) bool {
		return i.kind == kind && !slices.ContainsFunc(found, func(p Problem) bool { return p.Subject == i.subject })
	})
	for _, p := range found {
		b.raise(p)
	}
}

// List gives the problems that stand, by kind and subject. It is never nil.
func (b *Board) List() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expire()
	list := slices.AppendSeq([]Problem{}, maps.Values(b.standing))
	slices.SortFunc(list, func(x, y Problem) int { return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.Subject, y.Subject)) })
	return list
}

func (b *Board) expire() {
	now := time.Now()
	maps.DeleteFunc(b.standing, func(_ id, p Problem) bool { return !p.Until.IsZero() && p.Until.Before(now) })
}

func (b *Board) count(kind Kind) (n int) {
	for i := range b.standing {
		if i.kind == kind {
			n++
		}
	}
	return n
}
