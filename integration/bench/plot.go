package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// The picture's size, and the edges of the plot within it.
const (
	width, height            = 720, 400
	left, right, top, bottom = 70.0, 680.0, 75.0, 345.0
)

var colours = []string{"#d95f02", "#1f78b4", "#33a02c", "#7570b3"}

// writePlot draws each subject's throughput against the number of keys, on a logarithmic axis.
func writePlot(path string, results []result) error {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.name != "throughput" })
	slices.SortStableFunc(results, func(a, b result) int { return cmp.Compare(a.keys, b.keys) })
	results = slices.CompactFunc(results, func(a, b result) bool { return a.keys == b.keys })
	if len(results) < 2 {
		return errors.New("-plot needs the workload throughput at two or more numbers of keys, as in the suite keys")
	}
	fastest := 1.0
	for _, r := range results {
		for _, row := range r.rows {
			fastest = max(fastest, row.figures[perSecond])
		}
	}
	step := roundStep(fastest / 5)
	ceiling := step * math.Ceil(fastest/step)
	fewest, most := float64(results[0].keys), float64(results[len(results)-1].keys)
	x := func(keys int) float64 {
		return left + (right-left)*math.Log(float64(keys)/fewest)/math.Log(most/fewest)
	}
	y := func(rate float64) float64 { return bottom - (bottom-top)*rate/ceiling }

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	label := func(x, y float64, attributes, text string) {
		draw(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, html.EscapeString(text))
	}
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#333">`, width, height)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	label(left, 28, `font-size="16" font-weight="bold"`, "Messages per second, by number of keys")
	for rate := 0.0; rate <= ceiling; rate += step {
		draw(`<path d="M%.1f %.1fH%.1f" stroke="#ddd"/>`, left, y(rate), right)
		label(left-8, y(rate)+4, `text-anchor="end"`, humanize.Commaf(rate))
	}
	for _, r := range results {
		label(x(r.keys), bottom+20, `text-anchor="middle"`, humanize.Comma(int64(r.keys)))
	}
	label((left+right)/2, bottom+42, `text-anchor="middle"`, "keys")
	for i, row := range results[0].rows {
		colour, points := colours[i%len(colours)], ""
		for _, r := range results {
			if rate, ok := r.of(row.subject)[perSecond]; ok {
				points += fmt.Sprintf("%.1f,%.1f ", x(r.keys), y(rate))
				draw(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, x(r.keys), y(rate), colour)
			}
		}
		draw(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, points, colour)
		label(left+160*float64(i), 54, `fill="`+colour+`"`, "● "+legend(row.subject, i))
	}
	draw("</svg>")
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}

// legend keeps a peer's command, with its local paths, out of a picture that gets published.
func legend(s subject, row int) string {
	switch s {
	case product:
		return string(s)
	case shovel:
		return "shovel plugin"
	default:
		return fmt.Sprint("peer ", row)
	}
}

// roundStep is the least of 1, 2, 5, 10, 20, … that reaches the given step.
func roundStep(step float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, round := range []float64{power, 2 * power, 5 * power} {
			if round >= step {
				return round
			}
		}
	}
}
