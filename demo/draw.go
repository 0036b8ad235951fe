package demo

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

const arrow = " ──► "

// draw shows an act's topology: exchanges are in round brackets, and queues in square ones.
func draw(d Demo, a act) string {
	trunk := "publisher" + arrow
	if a.throttled {
		trunk += "rabbit-qps" + arrow
	}
	if d.exchange == "" {
		return trunk + a.branches[0].end()
	}
	rows := []string{fmt.Sprintf("%s(%s: %s exchange)", trunk, d.exchange, d.kind)}
	widest := 0
	for _, b := range a.branches {
		widest = max(widest, len(b.binding()))
	}
	indent := strings.Repeat(" ", utf8.RuneCountInString(trunk)+2)
	for i, b := range a.branches {
		fork := "├─"
		if i == len(a.branches)-1 {
			fork = "└─"
		}
		rows = append(rows, indent+fork+b.binding()+strings.Repeat("─", widest-len(b.binding()))+"─► "+b.end())
	}
	return strings.Join(rows, "\n")
}

func (b branch) binding() string {
	switch {
	case b.match != nil:
		values := maps.Clone(b.match)
		delete(values, "x-match")
		return fmt.Sprintf(" %s of %s ", b.match["x-match"], strings.Join(pairs(values), " "))
	case b.key != "":
		return " " + b.key + " "
	}
	return ""
}

func (b branch) end() string {
	end := "[" + b.queue + "]" + arrow + "worker"
	switch {
	case b.throttled:
		return "rabbit-qps" + arrow + end
	case b.behind != "":
		return "[" + b.behind + "] ─ expired ─► " + end
	}
	return end
}

func pairs(headers amqp.Table) (shown []string) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		shown = append(shown, fmt.Sprint(name, "=", headers[name]))
	}
	return shown
}
