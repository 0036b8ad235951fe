package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// writeJSON writes one line. It also escapes the controls that JSON allows bare
// but a terminal obeys.
func writeJSON[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line bytes.Buffer
	for _, r := range string(encoded) {
		if strconv.IsPrint(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	line.WriteByte('\n')
	_, err = line.WriteTo(w)
	return err
}

// writeMessage writes a message for people, or as a line of JSON.
func writeMessage(w io.Writer, m admin.Message, asJSON bool) error {
	if asJSON {
		return writeJSON(w, m)
	}
	var out strings.Builder
	if !m.At.IsZero() {
		out.WriteString(m.At.Local().Format(time.DateTime) + "  ")
	}
	fmt.Fprintf(&out, "key %s  to %s", m.Key.Shown(), m.Destination.Shown())
	if m.Exchange != "" {
		fmt.Fprintf(&out, " through %s", m.Exchange.Shown())
	}
	fmt.Fprintf(&out, "  %s\n", counted(m.Size, "byte"))
	field := func(label, text string) {
		if text != "" {
			fmt.Fprintf(&out, "  %-10s  %s\n", label, text)
		}
	}
	if m.Error != "" {
		field("reason", m.Error.Shown())
	}
	field("properties", pairs(m.Properties))
	field("headers", pairs(m.Headers))
	if m.Size > len(m.Body) {
		field("body", m.Body.Shown()+"…")
	} else {
		field("body", m.Body.Shown())
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func pairs[Name ~string](fields map[Name]admin.Text) string {
	var shown []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		shown = append(shown, admin.Text(name).Shown()+"="+fields[name].Shown())
	}
	return strings.Join(shown, "  ")
}

// sentence is the owner's own text for a terminal. The names in it are quoted
// already, so it escapes only what a terminal would obey.
func sentence(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func commas(n int) string { return humanize.Comma(int64(n)) }

func counted(n int, noun string) string { return commas(n) + " " + english.PluralWord(n, noun, "") }

// showRate uses the shortest period in which the pace "like" has at least one.
func showRate(perSecond, like float64) string {
	if perSecond == 0 {
		return "0"
	}
	seconds, period := 86400.0, "day"
	switch {
	case like > 0.999:
		seconds, period = 1, "s"
	case like*60 > 0.999:
		seconds, period = 60, "min"
	case like*3600 > 0.999:
		seconds, period = 3600, "h"
	}
	n := perSecond * seconds
	scale := math.Pow10(max(0, 2-int(math.Floor(math.Log10(n)))))
	return strconv.FormatFloat(math.Round(n*scale)/scale, 'f', -1, 64) + "/" + period
}

// showSeconds gives the two largest units of a span, or - for a negative one.
func showSeconds(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch s := int64(min(math.Round(seconds), 1e15)); {
	case seconds < 0:
		return "-"
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm%02ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh%02dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", s/day, s%day/hour)
	}
}
