package rules

import (
	"regexp"
	"slices"
	"sync"
)

// Directory is a listing of the queues and exchanges that patterns choose from.
// It is safe for concurrent use.
type Directory struct {
	queues, exchanges []string
	// expansions maps a *target to the []string of names that it matches.
	expansions sync.Map
}

// reserved matches the default exchange, and names that belong to the broker
// or to any installation of rabbit-qps. No pattern should sweep them up.
var reserved = regexp.MustCompile(`^($|amq\.|qps_|qps\.[a-z][a-z0-9-]*_)`)

// NewDirectory makes a directory from a vhost's names.
func NewDirectory(queues, exchanges []string) *Directory {
	usable := func(names []string) []string {
		return slices.Compact(slices.DeleteFunc(slices.Sorted(slices.Values(names)), reserved.MatchString))
	}
	return &Directory{queues: usable(queues), exchanges: usable(exchanges)}
}

func (d *Directory) expand(t *target) []string {
	if cached, ok := d.expansions.Load(t); ok {
		names, _ := cached.([]string)
		return names
	}
	candidates := d.queues
	if t.exchange {
		candidates = d.exchanges
	}
	var names []string
	for _, name := range candidates {
		if t.name.matches(name) {
			names = append(names, name)
		}
	}
	d.expansions.Store(t, names)
	return names
}
