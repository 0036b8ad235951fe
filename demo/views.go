package demo

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// A table longer than mostRows shows only its ends.
	mostRows, endRows = 12, 2
	timelineWidth     = 60
	cellsToATick      = 10
)

// table has a row for each message, in the order of arrival.
func table(t *take) string {
	letters := slices.Clone(t.judged())
	slices.SortStableFunc(letters, func(a, b *letter) int { return cmp.Compare(a.rank(), b.rank()) })
	rows := []string{"MESSAGE\tSENT\tREACHED"}
	for i, l := range letters {
		switch {
		case len(letters) <= mostRows || i < endRows || i >= len(letters)-endRows:
			rows = append(rows, l.label+"\t"+seconds(l.sent)+"\t"+l.fate())
		case i == endRows:
			rows = append(rows, "…\t\t")
		}
	}
	return columns(rows)
}

// rank keeps the order of sending among messages that arrived, as far as a reader can see, together.
func (l *letter) rank() time.Duration {
	if len(l.arrivals) == 0 {
		return math.MaxInt64
	}
	return l.arrivals[0].at.Round(10 * time.Millisecond)
}

func (l *letter) fate() string {
	var shown []string
	for _, a := range slices.SortedFunc(slices.Values(l.arrivals), func(a, b arrival) int { return strings.Compare(a.queue, b.queue) }) {
		shown = append(shown, a.queue+" at "+seconds(a.at))
	}
	return cmp.Or(strings.Join(shown, ", "), "nobody")
}

// manifest says what the publisher puts on each message. It is empty if that is nothing.
func manifest(d Demo, a act) string {
	var rows []string
	for _, m := range a.messages {
		var marks []string
		mark := func(wanted bool, format string, args ...any) {
			if wanted {
				marks = append(marks, fmt.Sprintf(format, args...))
			}
		}
		mark(m.routingKey != "", "routing key %s", m.routingKey)
		mark(m.queue != "" && (d.exchange != "" || a.throttled), "routing key %s", m.queue)
		mark(a.throttled && d.exchange != "", "qps-exchange=%s", d.exchange)
		mark(m.key != "", "qps-key=%s", m.key)
		marks = append(marks, pairs(m.headers)...)
		mark(m.priority > 0, "priority %d", m.priority)
		mark(m.expiration > 0, "expiration %d", m.expiration.Milliseconds())
		if len(marks) > 0 {
			rows = append(rows, m.text+"\t"+strings.Join(marks, "\t"))
		}
	}
	if rows == nil {
		return ""
	}
	return columns(append([]string{"MESSAGE\tSENT WITH"}, rows...))
}

// timeline has a row for each kind of message.
func timeline(t *take) string {
	cell := 100 * time.Millisecond
	span := t.lastArrival.Sub(t.began)
	for span >= timelineWidth*cell {
		cell *= 2
	}
	width := max(int(span/cell), 0) + 1
	var axis strings.Builder
	for tick := 0; tick < width; tick += cellsToATick {
		fmt.Fprintf(&axis, "%-*s", cellsToATick, time.Duration(tick)*cell)
	}
	rows := []string{"\t" + strings.TrimSpace(axis.String()) + "\tLONGEST WAIT"}
	for i := range t.messages {
		cells, longest := timelineRow(t, &t.messages[i], cell, width)
		rows = append(rows, t.messages[i].text+"\t"+cells+"\t"+seconds(longest))
	}
	return columns(rows) + "\n\n● a job reaches the worker   · jobs are waiting"
}

func timelineRow(t *take, m *message, cell time.Duration, width int) (cells string, longest time.Duration) {
	waiting, arrived := make([]bool, width), make([]int, width)
	for _, l := range t.letters {
		if l.message != m || len(l.arrivals) == 0 {
			continue
		}
		at := l.arrivals[0].at
		for i := l.sent / cell; i < at/cell; i++ {
			waiting[i] = true
		}
		arrived[at/cell]++
		longest = max(longest, at-l.sent)
	}
	row := make([]rune, width)
	for i := range row {
		switch {
		case arrived[i] > 1:
			row[i] = '0' + rune(min(arrived[i], 9))
		case arrived[i] == 1:
			row[i] = '●'
		case waiting[i]:
			row[i] = '·'
		default:
			row[i] = ' '
		}
	}
	return string(row), longest
}
