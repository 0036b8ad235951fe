package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/urfave/cli/v2"
	"go.yaml.in/yaml/v4"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/qps/header"
	"github.com/rabbit-qps/rabbit-qps/rules"
)

func rulesCommand() *cli.Command {
	variable := func(name string) []string { return variableFor("explain-" + name) }
	text := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.StringFlag{Name: name, Aliases: aliases, Usage: usage, EnvVars: variable(name)}
	}
	texts := func(name, usage string) cli.Flag {
		return &cli.StringSliceFlag{Name: name, Usage: usage + "; may be repeated", EnvVars: variable(name)}
	}
	return &cli.Command{
		Name:  "rules",
		Usage: "check or try out a rule file, without a broker",
		Subcommands: []*cli.Command{
			{Name: "check", Usage: "say whether a rule file is valid", ArgsUsage: "FILE", Action: checkRules},
			{
				Name: "explain", Usage: "show which rules match a described message, and the outcome", ArgsUsage: "FILE", Action: explainRules,
				Flags: []cli.Flag{
					text("to", "the message's routing `KEY`", "routing-key"),
					texts("header", "a header, as `NAME=TEXT`"),
					text("headers", "headers that are not all text, as a `JSON` object"),
					texts("property", "a property, as `NAME=VALUE`, such as user_id=ann or priority=5"),
					text("body-size", "the body's `SIZE`, such as 512 or 2MiB"),
					text("at", "the `TIME` at which it is read, such as 2030-01-05T09:30:00Z, in place of now"),
					texts("existing-queue", "the `NAME` of a queue for patterns to find"),
					texts("existing-exchange", "the `NAME` of an exchange for patterns to find"),
					jsonFlag("write a JSON object on one line"),
				},
			},
		},
	}
}

// loadRules reads the file that is the command's argument, or else that of --rules.
func loadRules(c *cli.Context) (path string, set *rules.Set, err error) {
	if path = c.String("rules"); path == "" || c.NArg() > 0 {
		if err := expectArgs(c, 1, 1); err != nil {
			return "", nil, err
		}
		path = c.Args().First()
	}
	set, err = rules.Load(path)
	return path, set, err
}

func checkRules(c *cli.Context) error {
	path, set, err := loadRules(c)
	if err != nil {
		return err
	}
	return say(c, "%s is valid: %s", admin.Text(path).Shown(), counted(set.Len(), "rule"))
}

// explanation is the result of rules explain.
type explanation struct {
	Rules []explainedRule `json:"rules"`
	// Set is the headers that the rules override.
	Set admin.TextMap `json:"set"`
	// Dead is why the message would be a dead letter. If it is empty, the rest is filled.
	Dead         admin.Text       `json:"dead,omitempty"`
	Key          admin.Text       `json:"key,omitempty"`
	Limits       []explainedLimit `json:"limits,omitempty"`
	Destinations []explainedRoute `json:"destinations,omitempty"`
}

type explainedRule struct {
	Name admin.Text `json:"name"`
	// Result is "matched", "not matched" or "skipped".
	Result string `json:"result"`
}

type explainedLimit struct {
	Name admin.Text `json:"name"`
	// PerSecond is 0 for no limit.
	PerSecond float64 `json:"per_second"`
	Burst     float64 `json:"burst"`
	Cost      float64 `json:"cost"`
}

type explainedRoute struct {
	Exchange   admin.Text `json:"exchange"`
	RoutingKey admin.Text `json:"routing_key"`
}

func explainRules(c *cli.Context) error {
	message, err := describedMessage(c)
	if err != nil {
		return err
	}
	now := time.Now()
	if at := c.String("at"); at != "" {
		if now, err = parseMoment(at); err != nil {
			return usageError("--at is %s: %w", admin.Text(at).Shown(), err)
		}
	}
	_, set, err := loadRules(c)
	if err != nil {
		return err
	}
	outcome, steps := set.Explain(message, now, rules.NewDirectory(c.StringSlice("existing-queue"), c.StringSlice("existing-exchange")))
	e := explain(message, outcome, steps)
	if c.Bool("json") {
		return writeJSON(c.App.Writer, e)
	}
	text := e.String()
	if set.NeedsDirectory() && !c.IsSet("existing-queue") && !c.IsSet("existing-exchange") {
		text += "\nPatterns had no names to find: give some with --existing-queue or --existing-exchange.\n"
	}
	_, err = io.WriteString(c.App.Writer, text)
	return err
}

func explain(message *amqp.Delivery, outcome rules.Outcome, steps []rules.Step) explanation {
	e := explanation{Rules: []explainedRule{}, Set: admin.TextMap{}, Dead: admin.Text(outcome.Reject)}
	for _, step := range steps {
		result := "skipped"
		if step.Matched {
			result = "matched"
		} else if step.Reached {
			result = "not matched"
		}
		e.Rules = append(e.Rules, explainedRule{admin.Text(step.Rule), result})
	}
	for name, value := range outcome.Set {
		e.Set[admin.Text(name)] = admin.Text(value)
	}
	spec, err := header.Read(message.Headers, outcome.Set, message.Priority, message.RoutingKey)
	if err != nil {
		e.Dead = cmp.Or(e.Dead, admin.Text(err.Error()))
	}
	if outcome.Routes == nil {
		outcome.Routes = []header.Route{spec.Route}
	}
	if e.Dead = cmp.Or(e.Dead, admin.Text(rules.Undeliverable(outcome.Routes, spec.MaxReady))); e.Dead != "" {
		return e
	}
	if e.Key = admin.Text(spec.Key); e.Key != "" {
		for _, claim := range append([]header.Claim{spec.Own}, spec.Shared...) {
			e.Limits = append(e.Limits, explainedLimit{admin.Text(claim.Name), claim.PerSecond(), claim.Burst, claim.Cost})
		}
	}
	for _, route := range outcome.Routes {
		e.Destinations = append(e.Destinations, explainedRoute{admin.Text(route.Exchange), admin.Text(route.RoutingKey)})
	}
	return e
}

func (e explanation) String() string {
	var out strings.Builder
	line := func(label, text string) { fmt.Fprintf(&out, "%-11s  %s\n", label, text) }
	for _, rule := range e.Rules {
		line(rule.Result, rule.Name.Shown())
	}
	if len(e.Rules) > 0 {
		out.WriteString("\n")
	}
	if len(e.Set) > 0 {
		line("sets", pairs(e.Set))
	}
	if e.Dead != "" {
		line("dead letter", e.Dead.Shown())
	}
	if e.Key != "" {
		line("key", e.Key.Shown())
	}
	for _, limit := range e.Limits {
		if limit.PerSecond == 0 {
			line("limit", limit.Name.Shown()+": none")
		} else {
			line("limit", fmt.Sprintf("%s: %s, burst %g, cost %g", limit.Name.Shown(), showRate(limit.PerSecond, limit.PerSecond), limit.Burst, limit.Cost))
		}
	}
	for _, route := range e.Destinations {
		if route.Exchange == "" {
			line("to", "queue "+route.RoutingKey.Shown())
		} else {
			line("to", "exchange "+route.Exchange.Shown()+", routing key "+route.RoutingKey.Shown())
		}
	}
	return out.String()
}

func describedMessage(c *cli.Context) (*amqp.Delivery, error) {
	d := &amqp.Delivery{RoutingKey: c.String("to"), Headers: amqp.Table{}}
	// JSON is YAML, whose decoder keeps whole numbers whole and gives nested objects the type Table.
	if err := yaml.Unmarshal([]byte(cmp.Or(c.String("headers"), "{}")), &d.Headers); err != nil || d.Headers == nil {
		return nil, usageError(`--headers is %s: write a JSON object, such as {"tags": ["a", "b"]}`, admin.Text(c.String("headers")).Shown())
	}
	plain, err := headersFrom(c)
	if err != nil {
		return nil, err
	}
	maps.Copy(d.Headers, plain)
	for _, pair := range c.StringSlice("property") {
		if err := setProperty(d, pair); err != nil {
			return nil, usageError("--property is %s: %w", admin.Text(pair).Shown(), err)
		}
	}
	size, err := config.ParseSize(cmp.Or(c.String("body-size"), "0"))
	if err != nil || size > config.LargestMessage {
		return nil, usageError("--body-size is %s: write a size such as 512 or 2MiB, up to 512MiB", admin.Text(c.String("body-size")).Shown())
	}
	d.Body = make([]byte, size)
	return d, nil
}

func setProperty(d *amqp.Delivery, pair string) (err error) {
	texts := map[string]*string{
		"content_type": &d.ContentType, "content_encoding": &d.ContentEncoding, "correlation_id": &d.CorrelationId, "reply_to": &d.ReplyTo,
		"expiration": &d.Expiration, "message_id": &d.MessageId, "type": &d.Type, "user_id": &d.UserId, "app_id": &d.AppId,
	}
	octets := map[string]*uint8{"priority": &d.Priority, "delivery_mode": &d.DeliveryMode}
	name, value, hasValue := strings.Cut(pair, "=")
	switch name = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_"); {
	case hasValue && texts[name] != nil:
		*texts[name] = value
	case hasValue && octets[name] != nil:
		n, err := strconv.ParseUint(strings.TrimSpace(value), 10, 8)
		if err != nil {
			return fmt.Errorf("%s is a whole number from 0 to %d", name, math.MaxUint8)
		}
		*octets[name] = uint8(n)
	case hasValue && name == "timestamp":
		d.Timestamp, err = parseMoment(value)
	default:
		names := slices.AppendSeq(slices.AppendSeq([]string{"timestamp"}, maps.Keys(texts)), maps.Keys(octets))
		slices.Sort(names)
		err = fmt.Errorf("write NAME=VALUE, where NAME is one of %s", strings.Join(names, ", "))
	}
	return err
}

// parseMoment insists on a zone, since a weekday and an hour depend on it.
func parseMoment(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, errors.New("write a time with its zone, such as 2030-01-05T09:30Z or 2030-01-05T09:30:00+01:00")
}
