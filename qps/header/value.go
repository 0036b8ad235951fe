package header

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Year is the longest duration that a header may state.
const Year = 366 * 24 * time.Hour

var (
	errNotNumber = errors.New("it is not a number")
	errAmbiguous = errors.New("a comma is ambiguous")
	errNegative  = errors.New("it is negative")
	errOverAYear = errors.New("it is more than a year")
)

// Find looks for a header in any letter case. A void or empty value is absent.
func Find(headers amqp.Table, name string) (any, bool) {
	if v, ok := headers[name]; ok && !isEmpty(v) {
		return v, true
	}
	for other, v := range headers {
		if strings.EqualFold(other, name) && !isEmpty(v) {
			return v, true
		}
	}
	return nil, false
}

func isEmpty(v any) bool {
	switch v := v.(type) {
	case string:
		return v == ""
	case []byte:
		return len(v) == 0
	}
	return v == nil
}

// Text gives every form of one value the same text. Tables and arrays have none.
func Text(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	case float32:
		return strconv.FormatFloat(float64(v), 'f', -1, 32), true
	case amqp.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		text := new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale) + 1)
		return strings.TrimSuffix(strings.TrimRight(text, "0"), "."), true
	case bool:
		return strconv.FormatBool(v), true
	case time.Time:
		return strconv.FormatInt(v.Unix(), 10), true
	}
	n, ok := integer(v)
	if !ok {
		return "", false
	}
	return strconv.FormatInt(n, 10), true
}

func integer(v any) (int64, bool) {
	switch v := v.(type) {
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	case int:
		return int64(v), true
	case uint8:
		return int64(v), true
	case uint16:
		return int64(v), true
	case uint32:
		return int64(v), true
	}
	return 0, false
}

// Number reads a finite number from any numeric type, or from text.
func Number(v any) (float64, error) {
	if n, ok := integer(v); ok {
		return float64(n), nil
	}
	if f, ok := v.(float64); ok && !math.IsNaN(f) && !math.IsInf(f, 0) {
		return f, nil
	}
	if _, ok := v.(time.Time); ok {
		return 0, errNotNumber
	}
	text, _ := Text(v)
	return parseNumber(text)
}

func parseNumber(text string) (float64, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, ",") {
		return 0, errAmbiguous
	}
	// ParseFloat alone would take hexadecimal, "Inf" and "NaN".
	if strings.Trim(text, "0123456789+-.eE") != "" {
		return 0, errNotNumber
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errNotNumber
	}
	return f, nil
}

func numberBetween(v any, least, most float64) (float64, error) {
	n, err := Number(v)
	switch {
	case err != nil:
		return 0, err
	case n < 0:
		return 0, errNegative
	case n < least:
		return 0, errors.New("it is too small")
	case n > most:
		return 0, errors.New("it is too large")
	}
	return n, nil
}

func wholeBetween(v any, least, most float64) (int, error) {
	n, err := numberBetween(v, least, most)
	if err == nil && n != math.Trunc(n) {
		return 0, errors.New("it is not a whole number")
	}
	return int(n), err
}

// FlagWord reads true, false, yes or no, in any letter case.
func FlagWord(word string) (set, ok bool) {
	word = strings.ToLower(strings.TrimSpace(word))
	set = word == "true" || word == "yes"
	return set, set || word == "false" || word == "no"
}

func readFlag(v any) (bool, error) {
	text, _ := Text(v)
	if set, ok := FlagWord(text); ok {
		return set, nil
	}
	if n, err := Number(v); err == nil && (n == 0 || n == 1) {
		return n == 1, nil
	}
	return false, errors.New("it is not a flag")
}

var units = func() map[string]time.Duration {
	units := map[string]time.Duration{}
	for unit, names := range map[time.Duration]string{
		time.Microsecond:   "us µs",
		time.Millisecond:   "ms msec millisecond milliseconds",
		time.Second:        "s sec secs second seconds",
		time.Minute:        "m min mins minute minutes",
		time.Hour:          "h hr hrs hour hours",
		24 * time.Hour:     "d day days",
		7 * 24 * time.Hour: "w week weeks",
	} {
		for name := range strings.FieldsSeq(names) {
			units[name] = unit
		}
	}
	return units
}()

// Duration reads milliseconds in any numeric form, or text with a unit.
func Duration(v any) (time.Duration, error) {
	ns, err := nanoseconds(v)
	return time.Duration(math.Ceil(ns)), err
}

func nanoseconds(v any) (float64, error) {
	ns, err := Number(v)
	ns *= float64(time.Millisecond)
	if errors.Is(err, errNotNumber) {
		text, _ := Text(v)
		ns, err = parseWithUnit(text)
	}
	switch {
	case err != nil:
		return 0, err
	case ns < 0:
		return 0, errNegative
	case ns > float64(Year):
		return 0, errOverAYear
	}
	return ns, nil
}

func parseWithUnit(text string) (float64, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	number := strings.TrimRight(text, "abcdefghijklmnopqrstuvwxyzµ")
	if unit, ok := units[text[len(number):]]; ok {
		if n, err := parseNumber(number); !errors.Is(err, errNotNumber) {
			return n * float64(unit), err
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("it is not a duration")
	}
	return float64(d), nil
}

// ParseRate reads text such as 600/min or 5/10s, as nanoseconds for each token.
func ParseRate(text string) (interval float64, err error) {
	count, period, ok := strings.Cut(strings.Replace(strings.ToLower(text), " per ", "/", 1), "/")
	if !ok {
		return 0, errors.New("it has no period, such as /s")
	}
	n, err := numberBetween(count, 0, math.MaxFloat64)
	if err != nil {
		return 0, err
	}
	unit, ok := units[strings.TrimSpace(period)]
	ns := float64(unit)
	if !ok {
		if _, err := parseNumber(period); err == nil {
			return 0, errors.New("its period has no unit")
		}
		if ns, err = parseWithUnit(period); err != nil {
			return 0, fmt.Errorf("its period is unreadable: %w", err)
		}
	}
	switch {
	case n == 0:
		return 0, errors.New("nothing would ever be released")
	case ns <= 0:
		return 0, errors.New("its period is not above zero")
	case ns > float64(Year) || ns/n > float64(Year):
		return 0, errors.New("it is slower than one a year, or counts over more than a year")
	}
	return ns / n, nil
}
