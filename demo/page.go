package demo

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// page lays a run's story out. A reader who has gone does not stop the run, which has to tidy up.
type page struct{ out io.Writer }

func (p page) line(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format+"\n", args...) }

func (p page) field(label, format string, args ...any) {
	p.line("  %-10s %s", label, fmt.Sprintf(format, args...))
}

func (p page) heading(title string) {
	p.line("\n%s\n%s", title, strings.Repeat("─", utf8.RuneCountInString(title)))
}

func (p page) paragraph(text string) {
	if text == "" {
		return
	}
	p.line("")
	for line := range strings.Lines(text) {
		p.line("%s", strings.TrimRight("  "+line, " \n"))
	}
}

// verdicts returns the first that is wrong as an error.
func (p page) verdicts(verdicts []verdict) (wrong error) {
	var text strings.Builder
	for _, v := range verdicts {
		if v.instead == "" {
			fmt.Fprintf(&text, "✓ %s\n", v.claim)
			continue
		}
		fmt.Fprintf(&text, "✗ %s: no, %s\n", v.claim, v.instead)
		wrong = cmp.Or(wrong, fmt.Errorf("the demo's outcome is wrong: %s", v.instead))
	}
	p.paragraph(text.String())
	return wrong
}

// columns aligns rows whose cells are separated by tabs.
func columns(rows []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, strings.Join(rows, "\n"))
	_ = w.Flush()
	return text.String()
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2fs", d.Seconds()) }

func counted(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}
