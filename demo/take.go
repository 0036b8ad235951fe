package demo

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// take is the record of one playing of an act.
type take struct {
	act
	began time.Time
	// letters are in the order of sending. A letter's index is its message id.
	letters []*letter

	mu sync.Mutex
	// arrivals counts every copy; complete counts the letters of which all copies are in.
	arrivals, complete int
	lastArrival        time.Time
}

// letter is one message. Its times count from the start of the take.
type letter struct {
	*message
	label     string
	due, sent time.Duration
	arrivals  []arrival
}

type arrival struct {
	queue string
	at    time.Duration
	// place is its position among the take's arrivals.
	place int
}

func newTake(a act) *take {
	t := &take{act: a}
	for i := range a.messages {
		m := &a.messages[i]
		for n := range max(m.count, 1) {
			t.letters = append(t.letters, &letter{message: m, label: m.label(n), due: m.at + time.Duration(n)*m.every})
			if len(m.reaches) == 0 {
				t.complete++
			}
		}
	}
	slices.SortStableFunc(t.letters, func(a, b *letter) int { return cmp.Compare(a.due, b.due) })
	return t
}

func (t *take) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began = time.Now()
}

// arrive may be called from any goroutine.
func (t *take) arrive(index int, queue string, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.letters[index]
	l.arrivals = append(l.arrivals, arrival{queue, at.Sub(t.began), t.arrivals})
	t.arrivals, t.lastArrival = t.arrivals+1, at
	if len(l.arrivals) == len(l.reaches) {
		t.complete++
	}
}

// progress may be called from any goroutine.
func (t *take) progress() (complete int, lastArrival time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.complete, t.lastArrival
}

// wanted is how many letters the act waits for.
func (t *take) wanted() int { return cmp.Or(t.sample, len(t.letters)) }

// judged are the letters whose fate the act shows and checks.
func (t *take) judged() []*letter { return t.letters[:t.wanted()] }

func (t *take) labelled(label string) *letter {
	return t.letters[slices.IndexFunc(t.letters, func(l *letter) bool { return l.label == label })]
}

// keys are the qps-keys in use, as first met.
func (a act) keys() (keys []string) {
	for _, m := range a.messages {
		if m.key != "" && !slices.Contains(keys, m.key) {
			keys = append(keys, m.key)
		}
	}
	return keys
}
