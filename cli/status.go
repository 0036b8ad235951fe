package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/problem"
	"github.com/rabbit-qps/rabbit-qps/qps"
)

const (
	watchEvery  = time.Second
	clearScreen = "\x1b[H\x1b[2J"
	widestName  = 64
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show who is waiting, why and for how long",
		ArgsUsage: "[KEY]",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "filter", Usage: "show only keys that contain `TEXT`", EnvVars: variableFor("status-filter")},
			&cli.IntFlag{Name: "limit", Value: 50, Base: 10, Usage: "show at most `N` keys, largest first", EnvVars: variableFor("status-limit")},
			&cli.BoolFlag{Name: "watch", Usage: "show it again every second", EnvVars: variableFor("status-watch")},
			jsonFlag("write a JSON object on one line"),
		},
		Action: status,
	}
}

func status(c *cli.Context) error {
	if err := expectArgs(c, 0, 1); err != nil {
		return err
	}
	request := admin.Request{Key: keyArgument(c), Filter: admin.Text(c.String("filter")), Limit: c.Int("limit")}
	if err := request.Check(admin.VerbStatus); err != nil {
		return wrongUsage{err}
	}
	return withClient(c, func(client *admin.Client) error {
		if c.Bool("watch") {
			return watchStatus(c, client, request)
		}
		view, err := client.Status(c.Context, request)
		if err != nil {
			return showAlarm(c, client, err)
		}
		return writeStatus(c, view)
	})
}

// watchStatus goes on through a failover or a restart of the broker, which is when people watch.
func watchStatus(c *cli.Context, client *admin.Client, request admin.Request) error {
	for tick := time.Tick(watchEvery); ; {
		view, err := client.Status(c.Context, request)
		if c.Err() != nil {
			return nil
		}
		if errors.Is(err, admin.ErrForbidden) {
			return err
		}
		if !c.Bool("json") && isTerminal(c.App.Writer) {
			_, _ = io.WriteString(c.App.Writer, clearScreen)
		}
		if err != nil {
			report(c.App.ErrWriter, showAlarm(c, client, err))
		} else if err := writeStatus(c, view); err != nil {
			return err
		}
		select {
		case <-tick:
		case <-c.Done():
			return nil
		}
	}
}

func writeStatus(c *cli.Context, view admin.Status) error {
	if c.Bool("json") {
		return writeJSON(c.App.Writer, view)
	}
	none := "No key is waiting, paused, held or overridden."
	if c.String("filter") != "" {
		none = "No key matches the filter."
	}
	_, err := c.App.Writer.Write(statusText(view, none, time.Now()))
	return err
}

func statusText(view admin.Status, none string, now time.Time) []byte {
	var out bytes.Buffer
	writeSummary(&out, view, now)
	if len(view.Keys) == 0 {
		return append(out.Bytes(), none+"\n"...)
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, "KEY\tWAITING\tDELAYED\tLIMIT\tFROM\tACTUAL\tWAITS ON\tOLDEST\tDRAINS IN\n")
	for _, key := range view.Keys {
		_, _ = io.WriteString(table, strings.Join(keyRow(key, now), "\t")+"\n")
	}
	_ = table.Flush()
	if more := view.Matched - len(view.Keys); more > 0 {
		fmt.Fprintf(&out, "… and %s more: see --filter and --limit\n", commas(more))
	}
	return out.Bytes()
}

func writeSummary(out *bytes.Buffer, view admin.Status, now time.Time) {
	owner, totals := view.Owner, view.Totals
	fmt.Fprintf(out, "Owner    %s, process %d, for %s; %s queues; version %s\n", admin.Text(owner.Host).Shown(), owner.PID,
		showSeconds(max(0, now.Sub(owner.Since).Seconds())), admin.Text(owner.QueueType).Shown(), admin.Text(owner.Version).Shown())
	fmt.Fprintf(out, "Now      %s waiting on %s, oldest %s; %s delayed; %s not yet read; %s dead\n",
		commas(totals.Waiting), counted(totals.WaitingKeys, "key"), showSeconds(totals.OldestWaitSeconds),
		commas(totals.Delayed), commas(totals.Unread), commas(totals.Dead))
	fmt.Fprintf(out, "So far   %s received, %s released, %s expired, %s purged\n",
		commas(int(totals.Received)), commas(int(totals.Released)), commas(int(totals.Expired)), commas(int(totals.Purged)))
	for _, rule := range slices.Sorted(maps.Keys(totals.RuleMatches)) {
		fmt.Fprintf(out, "Rule     %s: %s matched\n", admin.Text(rule).Shown(), commas(int(totals.RuleMatches[rule])))
	}
	if len(view.Namespaces) > 0 {
		names := make([]string, len(view.Namespaces))
		for i, name := range view.Namespaces {
			names[i] = admin.Text(cmp.Or(name, "(default)")).Shown()
		}
		fmt.Fprintf(out, "Other namespaces in this vhost: %s\n", strings.Join(names, ", "))
	}
	if totals.Blocked {
		out.WriteString("The broker has a memory or disk alarm: nothing is released until it clears.\n")
	}
	writeProblems(out, view.Problems)
	out.WriteString("\n")
}

func writeProblems(out *bytes.Buffer, problems []problem.Problem) {
	for _, p := range problems {
		fmt.Fprintf(out, "Problem  %s\n", sentence(p.Detail))
		if p.Mend != "" {
			fmt.Fprintf(out, "  Run    %s\n", sentence(p.Mend))
		}
	}
}

func keyRow(key admin.KeyStatus, now time.Time) []string {
	limit, source, oldest, drain := "-", "-", "-", "-"
	if key.LimitPerSecond > 0 {
		limit, source = showRate(key.LimitPerSecond, key.LimitPerSecond), admin.Text(key.LimitSource).Shown()
		if key.Burst > 1 {
			limit += fmt.Sprintf(" burst %g", key.Burst)
		}
	}
	if key.Waiting > 0 {
		oldest, drain = showSeconds(key.OldestWaitSeconds), showSeconds(key.DrainSeconds)
	}
	return []string{
		shortName(key.Key), commas(key.Waiting), commas(key.Delayed), limit, source,
		showRate(key.ActualPerSecond, cmp.Or(key.LimitPerSecond, key.ActualPerSecond)), waitsOn(key, now), oldest, drain,
	}
}

func waitsOn(key admin.KeyStatus, now time.Time) string {
	left := func(until time.Time) string { return showSeconds(max(0, until.Sub(now).Seconds())) + " left" }
	switch {
	case key.Paused && key.PausedUntil.IsZero():
		return "paused"
	case key.Paused:
		return "paused, " + left(key.PausedUntil)
	case !key.HeldUntil.IsZero():
		return "hold, " + left(key.HeldUntil)
	case key.WaitsOnName != "" && (key.WaitsOn == qps.WaitsOnPause.String() || key.WaitsOn == qps.WaitsOnHold.String()):
		return key.WaitsOn + " of " + shortName(key.WaitsOnName)
	case key.WaitsOnName != "":
		return admin.Text(key.WaitsOn).Shown() + " " + shortName(key.WaitsOnName)
	default:
		return admin.Text(cmp.Or(key.WaitsOn, "-")).Shown()
	}
}

// shortName keeps one long key from pushing every row off the screen. Long keys
// differ at either end, so the middle goes.
func shortName(name admin.Text) string {
	shown := []rune(name.Shown())
	if len(shown) <= widestName {
		return string(shown)
	}
	return string(shown[:widestName/2]) + "…" + string(shown[len(shown)-widestName/2+1:])
}
