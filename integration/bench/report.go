package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

// figure is something measured. They are printed in this order.
type figure int

const (
	perSecond figure = iota
	shareOfLimit
	worstShare
	busiestSecond
	medianMs
	tailMs
	lateMedianMs
	lateTailMs
	intake
	queuesMade
	brokerMiB
	idlePercent
	initSeconds
	startSeconds
	restartSeconds
	cleanSeconds
	statusSeconds
	peekSeconds
	limitSeconds
	resumeSeconds
	purgeSeconds
	failoverSeconds
	coldKeySeconds
	cpuPerMessage
	peakMiB
	sent
	// From here on they count faults.
	missing
	duplicates
	reordered
	early
	failed
	figureCount
)

var headings = [figureCount]string{
	perSecond: "msg/s", shareOfLimit: "share of limit", worstShare: "worst key", busiestSecond: "busiest second",
	medianMs: "p50 ms", tailMs: "p99 ms", intake: "intake/s", queuesMade: "queues", idlePercent: "idle CPU %",
	initSeconds: "init s", startSeconds: "start s", restartSeconds: "restart s", cleanSeconds: "clean s",
	lateMedianMs: "late p50 ms", lateTailMs: "late p99 ms", brokerMiB: "broker +MiB",
	statusSeconds: "status s", peekSeconds: "peek s", limitSeconds: "limit s", resumeSeconds: "resume s", purgeSeconds: "purge s",
	failoverSeconds: "failover s", coldKeySeconds: "waiting key after failover s",
	cpuPerMessage: "CPU µs/msg", peakMiB: "peak MiB", sent: "sent",
	missing: "missing", duplicates: "duplicates", reordered: "reordered", early: "early", failed: "failed to run",
}

func (f figure) isFault() bool { return f >= missing }

type figures map[figure]float64

func (f figures) add(more figures) {
	for name, value := range more {
		f[name] += value
	}
}

// addLatency records the time from publish to arrival, beyond what was asked for.
func (f figures) addLatency(got rig.Arrivals, asked time.Duration) {
	f[medianMs] = (got.Latency(0.5) - asked).Seconds() * 1000
	f[tailMs] = (got.Latency(0.99) - asked).Seconds() * 1000
}

// summarize takes the median of a measurement and the worst of a fault count.
func summarize(runs []figures) figures {
	values := map[figure][]float64{}
	for _, run := range runs {
		for name, value := range run {
			values[name] = append(values[name], value)
		}
	}
	summary := figures{}
	for name, all := range values {
		slices.Sort(all)
		summary[name] = (all[len(all)/2] + all[(len(all)-1)/2]) / 2
		if name.isFault() {
			summary[name] = max(-all[0], all[len(all)-1])
		}
	}
	return summary
}

type row struct {
	subject subject
	figures figures
}

type result struct {
	benchCase
	rows []row
}

func (r result) of(s subject) figures {
	for _, row := range r.rows {
		if row.subject == s {
			return row.figures
		}
	}
	return nil
}

func (r result) fault() error {
	for name := missing; name < figureCount; name++ {
		if n := r.of(product)[name]; n != 0 {
			return fmt.Errorf("%s: %s: %.0f", r.line, headings[name], n)
		}
	}
	return nil
}

// print writes a table with a line for each subject, and ratios to the shovel in brackets.
func (r result) print(w io.Writer) error {
	lines := [][]string{{"subject"}}
	for _, row := range r.rows {
		lines = append(lines, []string{string(row.subject)})
	}
	for name := range figureCount {
		if !slices.ContainsFunc(r.rows, func(row row) bool { _, ok := row.figures[name]; return ok }) {
			continue
		}
		lines[0] = append(lines[0], headings[name])
		for i, row := range r.rows {
			lines[i+1] = append(lines[i+1], r.cell(row, name))
		}
	}
	text := "\n" + r.line + "\n"
	for _, cells := range lines {
		text += "  " + strings.Join(cells, "\t") + "\n"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text); err != nil {
		return err
	}
	return table.Flush()
}

func (r result) cell(row row, name figure) string {
	value, ok := row.figures[name]
	if !ok {
		return "-"
	}
	text := fmt.Sprintf("%.4g", value)
	if value >= 1000 {
		text = humanize.Comma(int64(math.Round(value)))
	}
	if baseline := r.of(shovel)[name]; baseline > 0 && row.subject != shovel && name < sent {
		text += fmt.Sprintf(" (%.3gx)", value/baseline)
	}
	return text
}
