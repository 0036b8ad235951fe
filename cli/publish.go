package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// flushEvery is how soon a refusal is noticed when input comes slowly.
	flushEvery = 250 * time.Millisecond
	// longestName is AMQP's limit on a routing key, a header's name and a content type.
	longestName = 255
)

// headerOptions each set one header.
var headerOptions = []struct{ name, header, usage string }{
	{"key", "qps-key", "pace the messages under `KEY`"},
	{"rate", "qps-rate", "the key's `RATE`, such as 100/s or 600/min"},
	{"delay", "qps-delay", "wait `DURATION` after each message, such as 250ms"},
	{"burst", "qps-burst", "let an idle key spend `N` tokens at once"},
	{"cost", "qps-cost", "spend `N` tokens on each message"},
	{"lock", "qps-delay-lock-key", "share one limit with the keys that name this `LOCK`"},
	{"max-priority", "qps-max-priority", "let priorities up to `N` go first"},
	{"batch-size", "qps-batch-size", "release `N` messages together"},
	{"batch-timeout", "qps-batch-timeout", "release an unfilled batch after `DURATION`"},
	{"max-ready", "qps-max-ready", "release only while the destination has fewer than `N` messages"},
	{"order", "qps-order", "the `ORDER`: fifo or lifo"},
	{"exchange", "qps-exchange", "deliver through `EXCHANGE`, with --to as routing key"},
	{"after", "x-delay", "hold each message back for `DURATION` first"},
}

func publishCommand() *cli.Command {
	variable := func(name string) []string { return variableFor("publish-" + name) }
	flags := []cli.Flag{
		&cli.StringFlag{Name: "to", Aliases: []string{"queue"}, Usage: "the destination `QUEUE`", EnvVars: variable("to")},
	}
	for _, option := range headerOptions {
		flags = append(flags, &cli.StringFlag{Name: option.name, Usage: option.usage, EnvVars: variable(option.name)})
	}
	return &cli.Command{
		Name:      "publish",
		Usage:     "send a message, or each line of standard input, through the limiter",
		ArgsUsage: "--to QUEUE --key KEY [BODY]",
		Flags: append(flags,
			&cli.BoolFlag{Name: "batch-combine", Usage: "join a batch's bodies into one message", EnvVars: variable("batch-combine")},
			&cli.StringSliceFlag{Name: "limit", Usage: "add a shared limit, as `NAME=RATE`; may be repeated", EnvVars: variable("limit")},
			&cli.StringSliceFlag{Name: "header", Usage: "add a header, as `NAME=TEXT`; may be repeated", EnvVars: variable("header")},
			&cli.UintFlag{Name: "priority", Base: 10, Usage: "the messages' priority, `N` from 0 to 255; see --max-priority", EnvVars: variable("priority")},
			&cli.StringFlag{Name: "content-type", Usage: "the messages' content `TYPE`", EnvVars: variable("content-type")},
			&cli.BoolFlag{Name: "transient", Usage: "do not ask the broker to write them to disk", EnvVars: variable("transient")},
			&cli.BoolFlag{Name: "no-check", Usage: "do not check the limits first, as when a rule gives the key", EnvVars: variable("no-check")},
		),
		Action: publish,
	}
}

func publish(c *cli.Context) error {
	if err := expectArgs(c, 0, 1); err != nil {
		return err
	}
	template, err := publishingFrom(c)
	if err != nil {
		return err
	}
	cfg, err := configFrom(c)
	if err != nil {
		return err
	}
	return withClient(c, func(client *admin.Client) error {
		sender, err := client.Sender(c.Context)
		if err != nil {
			return err
		}
		send := func(body []byte) error {
			template.Body = body
			return sender.Send(c.Context, c.String("to"), template)
		}
		if c.NArg() == 1 {
			err = send([]byte(c.Args().First()))
		} else {
			err = sendLines(c, cfg.MaxMessageSize, sender, send)
		}
		// What came before a bad line is still sent, so the count says where to go on.
		if flushErr := sender.Flush(c.Context); err == nil {
			err = flushErr
		}
		if err != nil {
			return fmt.Errorf("%w; the broker has confirmed %s", unfinished(err), counted(sender.Confirmed(), "message"))
		}
		return say(c, "published %s", counted(sender.Confirmed(), "message"))
	})
}

// publishingFrom refuses what would end as a dead letter.
func publishingFrom(c *cli.Context) (amqp.Publishing, error) {
	headers, err := headersFrom(c)
	to := c.String("to")
	switch {
	case err != nil:
		return amqp.Publishing{}, err
	case to == "" && c.String("exchange") == "":
		return amqp.Publishing{}, usageError("name the destination queue with --to")
	case max(len(to), len(c.String("content-type"))) > longestName:
		return amqp.Publishing{}, usageError("--to and --content-type have at most %d bytes", longestName)
	case c.Uint("priority") > math.MaxUint8:
		return amqp.Publishing{}, usageError("--priority is %d: use 0 to 255", c.Uint("priority"))
	}
	p := amqp.Publishing{Headers: headers, Priority: uint8(c.Uint("priority")), ContentType: c.String("content-type"), DeliveryMode: amqp.Persistent}
	if c.Bool("transient") {
		p.DeliveryMode = amqp.Transient
	}
	if _, err := header.Read(headers, nil, p.Priority, to); err != nil && !c.Bool("no-check") {
		return p, usageError("%s", inOptionTerms(err.Error()))
	}
	return p, nil
}

// inOptionTerms names the option that was typed, in place of its header.
func inOptionTerms(problem string) string {
	for _, option := range headerOptions {
		if rest, ok := strings.CutPrefix(problem, option.header+" "); ok {
			return "--" + option.name + " (" + option.header + ") " + rest
		}
	}
	return problem
}

func headersFrom(c *cli.Context) (amqp.Table, error) {
	headers := amqp.Table{}
	for option, prefix := range map[string]string{"header": "", "limit": "qps-limit-"} {
		for _, pair := range c.StringSlice(option) {
			name, value, ok := strings.Cut(pair, "=")
			if name = strings.TrimSpace(name); !ok || name == "" || len(prefix+name) > longestName {
				return nil, usageError("--%s is %s: write NAME=VALUE, with a name of up to %d bytes", option, admin.Text(pair).Shown(), longestName-len(prefix))
			}
			headers[prefix+name] = value
		}
	}
	for _, option := range headerOptions {
		if value := c.String(option.name); value != "" {
			headers[option.header] = value
		}
	}
	if c.Bool("batch-combine") {
		headers["qps-batch-combine"] = true
	}
	return headers, nil
}

func sendLines(c *cli.Context, longest int, sender *admin.Sender, send func([]byte) error) error {
	ctx, cancel := context.WithCancel(c.Context)
	defer cancel()
	// A read cannot be interrupted, so it has a goroutine of its own.
	lines, ended := make(chan []byte), make(chan error, 1)
	go func() { ended <- readLines(ctx, c.App.Reader, longest, lines) }()

	line := new(progress)
	// Progress would erase what is being typed.
	if input, ok := c.App.Reader.(io.Writer); !ok || !isTerminal(input) {
		line = startProgress(c, "reading standard input")
		defer line.stop()
	}
	for tick := time.Tick(flushEvery); ; {
		var err error
		select {
		case body := <-lines:
			err = send(body)
		case <-tick:
			err = sender.Flush(ctx)
			line.set("published " + commas(sender.Confirmed()))
		case err := <-ended:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// readLines leaves out line ends, empty lines and a byte-order mark.
func readLines(ctx context.Context, input io.Reader, longest int, lines chan<- []byte) error {
	scanner := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, longest+len("\r\n"))
	number := 1
	for ; scanner.Scan() && len(scanner.Bytes()) <= longest; number++ {
		if len(scanner.Bytes()) == 0 {
			continue
		}
		select {
		case lines <- bytes.Clone(scanner.Bytes()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) || len(scanner.Bytes()) > longest {
		return fmt.Errorf("line %d is longer than --max-message-size, %s", number, counted(longest, "byte"))
	}
	return scanner.Err()
}
