package cli

import (
	"bytes"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// alarmView is what status knows while an alarm keeps it from the owner.
type alarmView struct {
	Problems []problem.Problem  `json:"problems"`
	Queues   []mgmt.QueueLength `json:"queues"`
}

// showAlarm writes what the queues hold, if an alarm is why status failed. It returns the failure.
func showAlarm(c *cli.Context, client *admin.Client, failure error) error {
	alarm, blocked := errors.AsType[admin.AlarmError](failure)
	if !blocked {
		return failure
	}
	queues, err := client.Queues(c.Context)
	if err != nil {
		failure = fmt.Errorf("%w; what the queues hold is not known: %w", failure, err)
	}
	view := alarmView{Queues: append([]mgmt.QueueLength{}, queues...), Problems: []problem.Problem{{
		Kind: problem.Alarm, Subject: string(alarm.Reason), Since: time.Now(),
		Detail: alarm.Error() + ", so nothing is released; `purge KEY --yes` and `dead purge --yes` still make room",
		Mend:   "rabbitmq-diagnostics status",
	}}}
	if c.Bool("json") {
		return errors.Join(failure, writeJSON(c.App.Writer, view))
	}
	var out bytes.Buffer
	writeProblems(&out, view.Problems)
	if len(queues) > 0 {
		out.WriteString("\n")
		shown := queues
		if most := c.Int("limit"); most > 0 {
			shown = queues[:min(most, len(queues))]
		}
		writeQueues(&out, shown)
		if more := len(queues) - len(shown); more > 0 {
			fmt.Fprintf(&out, "… and %s more: see --limit\n", commas(more))
		}
	}
	_, err = out.WriteTo(c.App.Writer)
	return errors.Join(failure, err)
}

// purgeInAlarm does as much of a purge as needs no owner.
func purgeInAlarm(c *cli.Context, key admin.Text, alarm admin.AlarmError) error {
	return withClient(c, func(client *admin.Client) error {
		emptied, err := client.EmptyKeyQueues(c.Context, key)
		if len(emptied) > 0 {
			var out bytes.Buffer
			fmt.Fprintf(&out, "%s: emptied %s\n", key.Shown(), counted(len(emptied), "queue"))
			writeQueues(&out, emptied)
			fmt.Fprintf(&out, "The key's messages elsewhere stay, because %v. Purge it again when the alarm has cleared.\n", alarm)
			if _, err := out.WriteTo(c.App.Writer); err != nil {
				return err
			}
		}
		switch {
		case err != nil:
			return fmt.Errorf("%w, so purge must empty the key's queues itself: %w", alarm, err)
		case len(emptied) == 0:
			return fmt.Errorf("%w, and %s has no queue of its own to empty: nothing was purged", alarm, key.Shown())
		default:
			return nil
		}
	})
}

func writeQueues(out *bytes.Buffer, queues []mgmt.QueueLength) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "QUEUE\tBROKER MESSAGES")
	for _, queue := range queues {
		_, _ = fmt.Fprintf(table, "%s\t%s\n", admin.Text(queue.Name).Shown(), commas(queue.Messages))
	}
	_ = table.Flush()
}
