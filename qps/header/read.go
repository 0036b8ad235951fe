// Package header reads what a message asks for: its key, its limits and its route.
package header

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/rabbit-qps/rabbit-qps/batching"
)

// Limits on what headers may state.
const (
	MaxKeyBytes     = 1024
	MaxSharedLimits = 8
	MaxTokens       = 1e12
)

const sharedPrefix = "qps-limit-"

type field int

const (
	headerKey field = iota
	headerDelay
	headerLock
	headerMaxPriority
	headerDurable
	headerBatchSize
	headerBatchTimeout
	headerBatchCombine
	headerRate
	headerBurst
	headerCost
	headerMaxReady
	headerOrder
	headerExchange
	headerXDelay
	headerCount
)

const (
	acceptsKey      = "text, bytes or a number, of 1 to 1024 bytes"
	acceptsDuration = "milliseconds from 0 to a year, or a duration such as 250ms, 1.5s or 2h"
	acceptsFlag     = "true, false, yes, no, 1 or 0"
	acceptsShared   = "a rate with an optional burst and cost, such as 90000/min burst=9000 cost=1200, in up to 8 such headers"
)

var known = [headerCount]struct{ name, accepts string }{
	headerKey:          {"qps-key", acceptsKey},
	headerDelay:        {"qps-delay", acceptsDuration},
	headerLock:         {"qps-delay-lock-key", acceptsKey},
	headerMaxPriority:  {"qps-max-priority", "a whole number from 1 to 255"},
	headerDurable:      {"qps-durable", acceptsFlag},
	headerBatchSize:    {"qps-batch-size", "a whole number from 1 to 10000"},
	headerBatchTimeout: {"qps-batch-timeout", acceptsDuration},
	headerBatchCombine: {"qps-batch-combine", acceptsFlag},
	headerRate:         {"qps-rate", "a count and a period, such as 100/s, 600/min, 5/10s, 1000/h or 10000/day"},
	headerBurst:        {"qps-burst", "a number of tokens from 1 to 1e12"},
	headerCost:         {"qps-cost", "a number of tokens from 0 to 1e12 that the limit earns within a year"},
	headerMaxReady:     {"qps-max-ready", "a whole number from 1 to 1e9, on a message without qps-exchange"},
	headerOrder:        {"qps-order", "fifo or lifo"},
	headerExchange:     {"qps-exchange", "the name of an exchange, of up to 255 bytes"},
	headerXDelay:       {"x-delay", acceptsDuration},
}

var headerNamed = func() map[string]field {
	named := map[string]field{}
	for h, k := range known {
		named[k.name] = field(h)
	}
	return named
}()

// Nearest is the known header that an unknown one was most likely meant to be.
func Nearest(unknown string) string {
	nearest, least := sharedPrefix+"<name>", levenshtein.ComputeDistance(unknown, sharedPrefix)
	for _, k := range known {
		if d := levenshtein.ComputeDistance(unknown, k.name); d < least {
			nearest, least = k.name, d
		}
	}
	return nearest
}

// Read checks a message's headers, with what rules have set laid over them.
// An error names the header, its value and what is accepted; the Spec then has
// only its key and route, as far as they could be read.
func Read(headers amqp.Table, set map[string]string, priority uint8, routingKey string) (Spec, error) {
	var r reading
	for name, v := range headers {
		r.note(name, v, false)
	}
	ruled := len(set) > 0 && r.overrule(set)
	spec := r.spec(int(priority), routingKey)
	if r.err != nil {
		return Spec{Key: spec.Key, Route: spec.Route}, r.err
	}
	spec.Own.Ruled = ruled
	return spec, nil
}

// overrule lays rules' settings over the headers, and takes out whatever would
// let a publisher slip a limit of theirs. It reports whether they set the key's pace.
func (r *reading) overrule(set map[string]string) (paced bool) {
	paced = set[known[headerRate].name] != "" || set[known[headerDelay].name] != ""
	limited := paced
	for name := range set {
		limited = limited || strings.HasPrefix(name, sharedPrefix)
	}
	if paced {
		r.values[headerDelay], r.values[headerRate], r.values[headerBurst], r.values[headerLock] = nil, nil, nil, nil
	}
	if limited {
		r.values[headerBatchSize] = nil
		if cost, err := Number(r.values[headerCost]); err == nil && cost >= 0 && cost < 1 {
			r.values[headerCost] = int8(1)
		}
	}
	for name, v := range set {
		r.note(name, v, true)
	}
	return paced
}

// reading collects a message's headers, and keeps the first fault.
type reading struct {
	values  [headerCount]any
	shared  []namedValue
	unknown []string
	err     error
}

type namedValue struct {
	name  string
	value any
	ruled bool
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

func (r *reading) note(name string, v any, replace bool) {
	if !hasPrefixFold(name, "qps-") && !hasPrefixFold(name, "x-delay") || isEmpty(v) {
		return
	}
	name = strings.ToLower(strings.TrimSpace(name))
	h, ok := headerNamed[name]
	if text, isText := v.(string); isText && (!ok || h != headerKey && h != headerLock) && strings.TrimSpace(text) == "" {
		return
	}
	var slot *any
	switch {
	case ok:
		slot = &r.values[h]
	case strings.HasPrefix(name, sharedPrefix):
		i := slices.IndexFunc(r.shared, func(s namedValue) bool { return s.name == name })
		if i < 0 && len(r.shared) == MaxSharedLimits {
			r.fail(name, v, errors.New("there are too many shared limits"), acceptsShared)
			return
		}
		if i < 0 {
			i, r.shared = len(r.shared), append(r.shared, namedValue{name: name})
		}
		slot, r.shared[i].ruled = &r.shared[i].value, replace
	case strings.HasPrefix(name, "qps-"):
		r.unknown = append(r.unknown, name)
		return
	default:
		return
	}
	if *slot != nil && !replace && show(*slot) != show(v) {
		r.fail(name, v, fmt.Errorf("the same header in another letter case says %s", show(*slot)), "one value")
	}
	*slot = v
}

func show(v any) string {
	text, ok := Text(v)
	if !ok {
		return "a table or array"
	}
	const most = 64
	if len(text) > most {
		return fmt.Sprintf("%q… (%d bytes)", text[:most], len(text))
	}
	return fmt.Sprintf("%q", text)
}

func (r *reading) fail(name string, v any, why error, accepts string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s is %s: %w; accepted: %s", name, show(v), why, accepts)
	}
}

func (r *reading) reject(h field, why error) {
	r.fail(known[h].name, r.values[h], why, known[h].accepts)
}

// get parses a header, or gives its default.
func get[T any](r *reading, h field, fallback T, parse func(any) (T, error)) T {
	if r.values[h] == nil {
		return fallback
	}
	value, err := parse(r.values[h])
	if err != nil {
		r.reject(h, err)
		return fallback
	}
	return value
}

func (r *reading) spec(priority int, routingKey string) Spec {
	spec := Spec{
		Key:   get(r, headerKey, "", ReadKey),
		Delay: get(r, headerXDelay, 0, readXDelay),
		Route: Route{get(r, headerExchange, "", exchangeName), routingKey},
		// The original took 0 for "none" in both of these.
		Priority: min(priority, get(r, headerMaxPriority, 0, func(v any) (int, error) { return wholeBetween(v, 0, 255) })),
		Batch: batching.Policy{
			Size:    max(1, get(r, headerBatchSize, 1, func(v any) (int, error) { return wholeBetween(v, 0, batching.MaxSize) })),
			Timeout: get(r, headerBatchTimeout, time.Second, Duration),
			Combine: get(r, headerBatchCombine, false, readFlag),
		},
		MaxReady: get(r, headerMaxReady, 0, func(v any) (int, error) { return wholeBetween(v, 1, 1e9) }),
		Counted:  routingKey,
		LIFO:     get(r, headerOrder, false, isLIFO),
		Unknown:  r.unknown,
	}
	get(r, headerDurable, false, readFlag)
	if spec.MaxReady > 0 && spec.Route.Exchange != "" {
		r.reject(headerMaxReady, errors.New("with qps-exchange there is no one queue to count"))
	}

	var defaultDelay float64
	switch {
	case r.values[headerKey] == nil && r.values[headerXDelay] != nil && r.values[headerDelay] == nil && r.values[headerRate] == nil:
		// A line for each destination keeps a full one from stopping the rest.
		spec.Key = "x-delay:" + routingKey
	case r.values[headerKey] == nil && r.err == nil:
		r.err = errors.New("qps-key is missing; accepted: " + acceptsKey)
	case r.values[headerRate] == nil && len(r.shared) == 0:
		defaultDelay = float64(time.Second)
	}
	spec.Own = Claim{
		Name: get(r, headerLock, spec.Key, ReadKey),
		Pace: Pace{
			Interval: max(get(r, headerDelay, defaultDelay, nanoseconds), get(r, headerRate, 0, readRate)),
			Burst:    get(r, headerBurst, 1, readBurst),
		},
		Cost:       get(r, headerCost, 1, readCost),
		CostStated: r.values[headerCost] != nil,
	}
	if spec.Own.Price() > Year {
		r.reject(headerCost, errOverAYear)
	}
	for _, s := range r.shared {
		claim, err := readShared(s, spec.Own)
		if err != nil {
			r.fail(s.name, s.value, err, acceptsShared)
		}
		claim.Ruled = s.ruled
		spec.Shared = append(spec.Shared, claim)
	}
	slices.SortFunc(spec.Shared, func(a, b Claim) int { return cmp.Compare(a.Name, b.Name) })
	return spec
}

// ReadKey reads the name of a key or lock.
func ReadKey(v any) (string, error) { return textUpTo(v, MaxKeyBytes) }

func exchangeName(v any) (string, error) {
	name, err := textUpTo(v, 255)
	return strings.TrimSpace(name), err
}

func textUpTo(v any, most int) (string, error) {
	text, ok := Text(v)
	switch {
	case !ok:
		return "", errors.New("it is not a single value")
	case len(text) > most:
		return "", errors.New("it is too long")
	}
	return text, nil
}

func isLIFO(v any) (bool, error) {
	text, _ := Text(v)
	order := strings.ToLower(strings.TrimSpace(text))
	if order != "fifo" && order != "lifo" {
		return false, errors.New("it is not an order")
	}
	return order == "lifo", nil
}

// readXDelay takes a negative delay for none, as the delayed-message plugin does:
// due minus now gives one, and the plugin negates the header of what it delivers.
func readXDelay(v any) (time.Duration, error) {
	delay, err := Duration(v)
	if errors.Is(err, errNegative) {
		return 0, nil
	}
	return delay, err
}

func readRate(v any) (float64, error) {
	text, _ := Text(v)
	return ParseRate(text)
}

func readBurst(v any) (float64, error) { return numberBetween(v, 1, MaxTokens) }

func readCost(v any) (float64, error) { return numberBetween(v, 0, MaxTokens) }

// readShared reads "RATE burst=N cost=N". The cost defaults to the message's own.
func readShared(s namedValue, own Claim) (claim Claim, err error) {
	claim = Claim{Name: s.name[len(sharedPrefix):], Pace: Pace{Burst: 1}, Cost: own.Cost, CostStated: own.CostStated}
	if claim.Name == "" {
		return claim, errors.New("the limit has no name")
	}
	text, _ := Text(s.value)
	text = strings.ToLower(text)
	// Options are taken from the right, since a rate may have spaces in it.
	var burstStated, costStated bool
	for err == nil {
		equals := strings.LastIndexByte(text, '=')
		if equals < 0 {
			break
		}
		value, before := strings.TrimRight(text[equals+1:], " ,;"), strings.TrimSpace(text[:equals])
		if rest, ok := strings.CutSuffix(before, "burst"); ok && !burstStated {
			claim.Burst, err = readBurst(value)
			text, burstStated = rest, true
		} else if rest, ok := strings.CutSuffix(before, "cost"); ok && !costStated {
			claim.Cost, err = readCost(value)
			text, costStated, claim.CostStated = rest, true, true
		} else {
			err = errors.New("it has an unknown or repeated option")
		}
	}
	if err != nil {
		return claim, err
	}
	if claim.Interval, err = ParseRate(strings.TrimRight(text, " ,;")); err == nil && claim.Price() > Year {
		err = errors.New("its cost takes more than a year to earn")
	}
	return claim, err
}
