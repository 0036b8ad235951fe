package rules

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/rabbit-qps/rabbit-qps/problem"
)

// The file is read again and again rather than watched. That sees a symlink
// swapped, a rename, and a change on a network file system all alike.
const (
	pollEvery = 250 * time.Millisecond
	// steadyPolls is how many further reads must agree before a change counts,
	// since a file that is half written may well be valid.
	steadyPolls = 4
)

// Load reads and compiles a rule file.
func Load(path string) (*Set, error) { return read(path).parse(path) }

// reading is the outcome of one attempt to read the file.
type reading struct {
	content []byte
	err     error
}

func read(path string) reading {
	f, err := os.Open(path)
	if err != nil {
		return reading{err: err}
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
	return reading{content, err}
}

func (r reading) parse(path string) (*Set, error) {
	if r.err != nil {
		return nil, fmt.Errorf("cannot read the rules: %w", r.err)
	}
	return Parse(path, r.content)
}

func (r reading) equal(other reading) bool {
	return (r.err == nil) == (other.err == nil) && bytes.Equal(r.content, other.content)
}

// Live is a rule file that follows its changes. It is safe for concurrent use.
type Live struct {
	current atomic.Pointer[Set]

	// The rest belongs to the goroutine that follows the file.
	path     string
	log      *slog.Logger
	problems *problem.Board
	// judged was last loaded or refused; latest has been the same for steady further reads.
	judged, latest reading
	steady         int
}

// Watch loads a rule file, and until ctx ends loads it again when it changes
// and on SIGHUP. If it has become bad, the old rules stay, and that is a problem
// until a good file loads.
func Watch(ctx context.Context, path string, log *slog.Logger, problems *problem.Board) (*Live, error) {
	l, err := newLive(path, log, problems)
	if err != nil {
		return nil, err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		// The signal stays caught, so that one during a clean stop cannot cut it short.
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				l.reload(read(path))
			case <-time.After(pollEvery):
				l.poll()
			}
		}
	}()
	return l, nil
}

func newLive(path string, log *slog.Logger, problems *problem.Board) (*Live, error) {
	first := read(path)
	set, err := first.parse(path)
	if err != nil {
		return nil, err
	}
	l := &Live{path: path, log: log, problems: problems, judged: first, latest: first}
	l.current.Store(set)
	log.Info("rules loaded", "file", path, "rules", set.Len())
	return l, nil
}

// Current is the set in force.
func (l *Live) Current() *Set { return l.current.Load() }

// Matches counts, for each rule in force, the messages that have met its
// condition. A rule keeps its count through a reload if it keeps its name.
func (l *Live) Matches() map[string]uint64 {
	rules := l.Current().rules
	counts := make(map[string]uint64, len(rules))
	for _, r := range rules {
		counts[r.name] = r.matches.Load()
	}
	return counts
}

func (l *Live) poll() {
	now := read(l.path)
	if !now.equal(l.latest) {
		l.latest, l.steady = now, 0
		return
	}
	if l.steady++; l.steady >= steadyPolls && !now.equal(l.judged) {
		l.reload(now)
	}
}

func (l *Live) reload(r reading) {
	l.judged, l.latest = r, r
	set, err := r.parse(l.path)
	if err != nil {
		l.problems.Raise(problem.Problem{
			Kind: problem.Rules, Subject: l.path,
			Detail: "rules refused; the old rules stay: " + err.Error(),
			Mend:   "rabbit-qps rules check " + shellescape.Quote(l.path),
		})
		return
	}
	counters := map[string]*atomic.Uint64{}
	for _, old := range l.Current().rules {
		counters[old.name] = old.matches
	}
	for i := range set.rules {
		if counter := counters[set.rules[i].name]; counter != nil {
			set.rules[i].matches = counter
		}
	}
	l.current.Store(set)
	l.problems.Clear(problem.Rules, l.path)
	l.log.Info("rules reloaded", "file", l.path, "rules", set.Len())
}
