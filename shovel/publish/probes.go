package publish

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/qps/header"
)

const (
	// smallBody is taken to fit any broker.
	smallBody = 4 << 10
	// trustFor is how long an unused route to a deletable exchange needs no new probe.
	trustFor = time.Second
	// mostRemembered is how many routes, and how many exchanges, are remembered once unused.
	mostRemembered = 4096
	largestBatch   = 1024
)

var (
	// sizeProbe stands for the probe of a body's size. The default exchange needs no other.
	sizeProbe = header.Route{}

	sizeRefusal  = regexp.MustCompile(`^PRECONDITION_FAILED - message size \d+ is larger than (?:configured )?max size (\d+)`)
	topicRefusal = regexp.MustCompile(`^ACCESS_REFUSED - (?:write )?access to topic `)
)

// probes holds what is known to be good, and chooses what to probe next.
//
// Each refusal costs a new channel, so thousands of bad routes take seconds. To keep
// good ones from waiting for that, exchanges that have passed before get every other
// turn, and the rest are taken from the oldest and the newest end by turns.
type probes[T any] struct {
	prober *prober

	largestPassed int
	// passed has each good route's last use, and familiar each good exchange's last probe.
	passed   map[header.Route]time.Time
	familiar map[string]time.Time
	pruned   time.Time

	waiting map[header.Route][]*Message[T]
	// Each exchange with waiting messages is current, or in one of the two lists.
	exchanges      map[string]*exchange
	known, unknown []*exchange
	turn           int
	current        *exchange
	request        probe
}

// exchange has routing keys to be probed. Topic permissions can refuse some and not others.
type exchange struct {
	name string
	keys []string
	// end is where the last batch came from: 0 for the oldest keys, 1 for the newest.
	end int
	// batch is how many keys to take at each end. It shrinks until a refusal has one cause.
	batch [2]int
}

func newProbes[T any]() probes[T] {
	return probes[T]{
		prober:        &prober{requests: make(chan probe, 1), results: make(chan error, 1)},
		largestPassed: smallBody,
		passed:        map[header.Route]time.Time{}, familiar: map[string]time.Time{},
		waiting: map[header.Route][]*Message[T]{}, exchanges: map[string]*exchange{},
	}
}

func (s *probes[T]) trusts(to header.Route, now time.Time) bool {
	if to.Exchange == "" {
		return true
	}
	used, ok := s.passed[to]
	if !ok || now.Sub(used) > trustFor && !isBuiltIn(to.Exchange) {
		return false
	}
	s.passed[to] = now
	return true
}

func (s *probes[T]) await(route header.Route, m *Message[T]) {
	m.probing = true
	if s.waiting[route] = append(s.waiting[route], m); len(s.waiting[route]) > 1 {
		return
	}
	e := s.exchanges[route.Exchange]
	if e == nil {
		e = &exchange{name: route.Exchange, batch: [2]int{largestBatch, largestBatch}}
		s.exchanges[e.name] = e
		s.schedule(e)
	}
	e.keys = append(e.keys, route.RoutingKey)
}

func (s *probes[T]) schedule(e *exchange) {
	if _, ok := s.familiar[e.name]; ok || e.name == sizeProbe.Exchange {
		s.known = append(s.known, e)
	} else {
		s.unknown = append(s.unknown, e)
	}
}

// take splits up to n items off the oldest (0) or the newest (1) end of a list.
func take[E any](list []E, n, end int) (taken, rest []E) {
	if n = min(n, len(list)); end == 0 {
		return list[:n:n], list[n:]
	}
	return slices.Clone(list[len(list)-n:]), list[:len(list)-n]
}

func (p *Publisher[T]) probeNext() {
	s := &p.probes
	if s.current != nil || len(s.exchanges) == 0 || !p.allowed() {
		return
	}
	var next []*exchange
	if s.turn++; len(s.unknown) == 0 || len(s.known) > 0 && s.turn%2 == 0 {
		next, s.known = take(s.known, 1, 0)
	} else {
		next, s.unknown = take(s.unknown, 1, s.turn/2%2)
	}
	e := next[0]
	s.current, s.request, e.end = e, probe{exchange: e.name}, 1-e.end
	s.request.keys, e.keys = take(e.keys, e.batch[e.end], e.end)
	if e.name == sizeProbe.Exchange {
		for _, m := range s.waiting[sizeProbe] {
			if len(m.Content.Body) > len(s.request.body) {
				s.request.body = m.Content.Body
			}
		}
	}
	s.prober.requests <- s.request
}

func (p *Publisher[T]) probed(result error) error {
	why := refusalIn(result)
	if result != nil && why == nil {
		return result
	}
	s, now := &p.probes, time.Now()
	e, keys := s.current, s.request.keys
	switch {
	case e.name == sizeProbe.Exchange:
		// The broker checks the size first, so any other refusal means that it fits.
		if why == nil || !p.learnLimit(why) {
			s.largestPassed = len(s.request.body)
		}
		why = nil
	case why == nil:
		s.familiar[e.name], e.batch[e.end] = now, min(2*e.batch[e.end], largestBatch)
	case !topicRefusal.MatchString(why.Reason):
		delete(s.familiar, e.name)
		keys, e.keys = append(keys, e.keys...), nil
	case len(keys) > 1:
		e.batch[e.end] = max(1, len(keys)/4)
		if e.end == 0 {
			keys, e.keys = e.keys, keys
		}
		keys, e.keys = nil, append(e.keys, keys...)
	}
	for _, key := range keys {
		route := header.Route{Exchange: e.name, RoutingKey: key}
		messages := s.waiting[route]
		delete(s.waiting, route)
		if why == nil {
			s.passed[route] = now
		}
		for _, m := range messages {
			if why == nil {
				p.admit(m, now)
			} else {
				p.answer(m, Forbidden, why.Reason)
			}
		}
	}
	if s.current, s.request = nil, (probe{}); len(e.keys) > 0 {
		s.schedule(e)
	} else {
		delete(s.exchanges, e.name)
	}
	if now.Sub(s.pruned) > trustFor {
		s.pruned = now
		prune(s.passed, now)
		prune(s.familiar, now)
	}
	return nil
}

func prune[K comparable](used map[K]time.Time, now time.Time) {
	if len(used) > mostRemembered {
		maps.DeleteFunc(used, func(_ K, at time.Time) bool { return now.Sub(at) > trustFor })
	}
}

// learnLimit reports whether a refusal was for size, and if so notes the limit that it names.
func (p *Publisher[T]) learnLimit(why *amqp.Error) bool {
	match := sizeRefusal.FindStringSubmatch(why.Reason)
	if match == nil {
		return false
	}
	limit, _ := strconv.ParseInt(match[1], 10, 64)
	p.maxBody.Store(limit)
	return true
}
