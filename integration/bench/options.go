package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

type options struct {
	keys, noisy, count, each, size, priorities, window int
	rate                                               float64
	length                                             time.Duration
	persistent, quorum                                 bool
	headers                                            amqp.Table
	rulesFile                                          string
	generatedRules                                     int

	runs   int
	peers  []string
	shovel bool
	plot   string

	// line is the flags and workload that repeat the case.
	line string
}

func (o *options) flags() *flag.FlagSet {
	set := flag.NewFlagSet("bench", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.IntVar(&o.keys, "keys", 100, "distinct keys")
	set.IntVar(&o.noisy, "noisy", 1, "keys that flood, each from its own connection")
	set.IntVar(&o.count, "count", 200_000, "messages in a flood or backlog, new keys, or keys in a crowd")
	set.IntVar(&o.each, "each", 2, "messages for each key of a crowd")
	set.IntVar(&o.size, "size", 256, "body bytes, at least 16")
	set.IntVar(&o.priorities, "priorities", 0, "priorities that each key's messages go through in turn")
	set.IntVar(&o.window, "window", 4000, "messages under way when publishing as fast as they come out")
	set.Float64Var(&o.rate, "rate", 100, "the limit, in messages per second")
	set.DurationVar(&o.length, "for", 8*time.Second, "length of the measurement")
	set.BoolVar(&o.persistent, "persistent", false, "publish persistent messages")
	set.BoolVar(&o.quorum, "quorum", false, "the subject uses quorum queues")
	set.Func("header", "`name=value` on every measured message, as a number if it is one; repeatable", o.addHeader)
	set.StringVar(&o.rulesFile, "rules", "", "a rules `file` for rabbit-qps")
	set.IntVar(&o.generatedRules, "generate-rules", 0, "rules of 10 conditions, all of which every message is tested against")
	set.IntVar(&o.runs, "runs", 1, "runs of each subject; medians are printed, and the worst count of faults")
	set.Func("peer", "a shell `command` ending in start, measured too; it gets RABBIT_CONN_STRING and MANAGEMENT_CONN_STRING; repeatable",
		func(command string) error {
			o.peers = append(o.peers, command)
			return nil
		})
	set.BoolVar(&o.shovel, "shovel", true, "measure the shovel plugin too, where the workload needs no limit")
	set.StringVar(&o.plot, "plot", "", "an SVG `file` to draw throughput against keys in, as from the suite keys")
	return set
}

func (o *options) addHeader(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("write name=value")
	}
	if o.headers == nil {
		o.headers = amqp.Table{}
	}
	o.headers[name] = value
	if number, err := strconv.ParseInt(value, 10, 32); err == nil {
		o.headers[name] = int32(number)
	}
	return nil
}

func (o options) check() error {
	if min(o.keys, o.noisy, o.count, o.each, o.window, o.runs) < 1 || o.rate <= 0 || o.length <= 0 {
		return errors.New("-keys, -noisy, -count, -each, -window, -runs, -rate and -for must be above 0")
	}
	if o.size < rig.StampSize || o.priorities < 0 || o.priorities > 256 {
		return errors.New("-size must be at least 16, and -priorities at most 256")
	}
	return nil
}

// keepsOrder is false where the messages ask to be reordered.
func (o options) keepsOrder() bool { return o.priorities == 0 && o.headers["qps-order"] != "lifo" }

// readPlan expands suites into cases. The command line's flags override a case's own.
func readPlan(args []string) (p plan, err error) {
	set := p.settings.flags()
	if err := set.Parse(args); err != nil {
		return p, err
	}
	overrides, names := args[:len(args)-set.NArg()], set.Args()
	if len(names) == 0 {
		names = []string{"core"}
	}
	for _, name := range names {
		lines := suites[name]
		if lines == nil {
			lines = []string{name}
		}
		for _, line := range lines {
			c, err := readCase(strings.Fields(line), overrides)
			if err != nil {
				return p, err
			}
			p.cases = append(p.cases, c)
		}
	}
	return p, nil
}

func readCase(words, overrides []string) (c benchCase, err error) {
	if len(words) == 0 || workloads[words[len(words)-1]].run == nil {
		return c, fmt.Errorf("%q is no workload or suite; flags go first", strings.Join(words, " "))
	}
	last := len(words) - 1
	args := slices.Concat(words[:last], overrides)
	c.name, c.line = words[last], strings.Join(append(args, words[last]), " ")
	return c, errors.Join(c.flags().Parse(args), c.check())
}

func printUsage(w io.Writer) {
	var text strings.Builder
	text.WriteString("usage: make bench BENCH='[flags] [SUITE|WORKLOAD]...'\n\nWorkloads:\n")
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		fmt.Fprintf(&text, "  %-13s %s\n", name, workloads[name].about)
	}
	for _, name := range slices.Sorted(maps.Keys(suites)) {
		fmt.Fprintf(&text, "\nSuite %s:\n  %s\n", name, strings.Join(suites[name], "\n  "))
	}
	text.WriteString("\nThe default is the suite core. Flags override a suite's own:\n")
	set := new(options).flags()
	set.SetOutput(&text)
	set.PrintDefaults()
	_, _ = io.WriteString(w, text.String())
}
