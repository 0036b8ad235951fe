// Command bench measures rabbit-qps from outside, beside RabbitMQ's own shovel
// plugin and any peer, each run in a fresh vhost. Start it with make bench.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/rabbit-qps/rabbit-qps/integration/rig"
)

func main() {
	p, err := readPlan(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		printUsage(os.Stdout)
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err, "(-h lists the workloads and flags)")
		os.Exit(2)
	}
	err = p.run()
	rig.RemoveBinary()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// plan is what to measure.
type plan struct {
	cases []benchCase
	// settings are the command line's own flags.
	settings options
}

// benchCase is one workload with its options.
type benchCase struct {
	name string
	options
}

func (p plan) run() error {
	var results []result
	var faults []error
	for _, c := range p.cases {
		r := c.measure()
		if err := r.print(os.Stdout); err != nil {
			return err
		}
		results, faults = append(results, r), append(faults, r.fault())
	}
	if p.settings.plot != "" {
		faults = append(faults, writePlot(p.settings.plot, results))
	}
	return errors.Join(faults...)
}

// measure interleaves the subjects' runs, so that a change in the machine's mood falls on all.
func (c benchCase) measure() result {
	w := workloads[c.name]
	subjects := subjectsFor(c.options, w)
	runs := make([][]figures, len(subjects))
	for range c.runs {
		for i, s := range subjects {
			f := figures{failed: 1}
			rig.Run(func(t rig.T) { f = newTrial(t, s, c.options).run(w) })
			runs[i] = append(runs[i], f)
		}
	}
	r := result{benchCase: c}
	for i, s := range subjects {
		r.rows = append(r.rows, row{s, summarize(runs[i])})
	}
	return r
}
