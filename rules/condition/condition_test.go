package condition

import (
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sunday is in ISO week 53 of 2026, and is already Monday in Tokyo.
var sunday = time.Date(2027, 1, 3, 20, 5, 9, 0, time.UTC)

func holds(t *testing.T, source string, d amqp.Delivery) bool {
	t.Helper()
	c := NewCompiler(time.UTC)
	test, err := c.Test(source)
	require.NoError(t, err, source)
	scope := c.NewScope()
	scope.Reset(&d, sunday)
	return test(scope)
}

// each checks conditions that are given one to a line.
func each(t *testing.T, want bool, d amqp.Delivery, conditions string) {
	t.Helper()
	for source := range strings.Lines(strings.TrimSpace(conditions)) {
		assert.Equal(t, want, holds(t, source, d), "%s with %#v", strings.TrimSpace(source), d.Headers)
	}
}

func withX(v any) amqp.Delivery { return amqp.Delivery{Headers: amqp.Table{"x": v}} }

func TestEveryFormOfANumberIsTheSame(t *testing.T) {
	for _, form := range []any{
		int8(35), uint8(35), int16(35), uint16(35), int32(35), uint32(35), int64(35), float32(35), 35.0,
		amqp.Decimal{Scale: 2, Value: 3500}, "35", []byte("35"),
	} {
		d := amqp.Delivery{Headers: amqp.Table{"x": form, "y": "35", "z": "100", "list": []any{form, "7"}, "table": amqp.Table{"x": form}}}
		each(t, true, d, `
			headers.x == 35 and 35 == headers.x and headers.x == 35.0 and headers.x == "35" and headers.x != 36
			headers.x >= 35 and headers.x <= 35 and headers.x > -1 and 34 < headers.x < 35.5
			headers.x == headers.y and headers.x < headers.z
			headers.x in [1, 35] and headers.x in ["35"] and headers.x in ["a", 35] and headers.x not in [1] and headers.x not in []
			headers.x in 30..35 and headers.x not in 36..40
			headers.x * 1.8 + 32 == 95 and headers.x + 1 == 36 and headers.x % 2 == 1 and -headers.x == -35 and headers.x + headers.y == 70
			headers.x + "a" == "35a" and routing_key + headers.x == "35" and string(headers.x) + string(headers.y) == "3535"
			headers.x matches "^35$" and headers.x startsWith "3" and lower(headers.x) == "35" and len(headers.x) == 2 and headers.x[:1] == "3"
			max(headers.x, 1) == 35 and int(headers.x) == 35 and abs(headers.x) == 35
			typeOf(headers.x) == "number"
			35 in headers.list and "35" in headers.list and headers.y in headers.list and headers.list == [35, 7]
			any(headers.list, # > 34) and all(headers.list, # > 6) and sum(headers.list) == 42 and join(headers.list, "-") == "35-7"
			headers.table.x == 35 and headers.list[0] == 35 and headers.list[-1] == 7
			headers.x == duration("35ms") and headers.x < now`)
		each(t, false, d, `
			headers.x > 35 or headers.x < 35 or headers.x != 35 or headers.x != "35" or headers.x == "035"
			headers.x not in [35] or headers.x in 1..34 or headers.x not in 35..36
			headers.x`)
	}
	for _, form := range []any{float32(0.1), 0.1, amqp.Decimal{Scale: 3, Value: 100}, " 0.10 ", "1e-1"} {
		each(t, true, withX(form), `headers.x == 0.1 and headers.x in 0..1`)
	}
}

func TestEveryFormOfAFlagIsTheSame(t *testing.T) {
	for _, form := range []any{true, "true", " YES", []byte("True"), int8(1), "1"} {
		each(t, true, withX(form), "headers.x and headers.x == true and headers.x != false and (headers.x ? 1 : 2) == 1")
	}
	for _, form := range []any{false, "false", "No", int64(0)} {
		each(t, true, withX(form), "not headers.x and headers.x == false")
	}
}

func TestLargeIdentifiersAreExact(t *testing.T) {
	for _, form := range []any{int64(9007199254740993), "9007199254740993"} {
		each(t, true, withX(form), "headers.x == 9007199254740993 and headers.x > 9007199254740992 and headers.x % 2 == 1")
	}
	each(t, true, amqp.Delivery{Headers: amqp.Table{"a": "12345678901234567890123", "b": "12345678901234567890124"}}, "headers.a != headers.b")
}

func TestWhatCannotBeComparedIsFalse(t *testing.T) {
	for _, absent := range []amqp.Delivery{{}, withX(nil), withX(""), withX([]byte{})} {
		each(t, true, absent, `
			headers.x == nil and headers.x == "" and "x" not in headers and "x" not in header_names and len(header_names) == 0
			typeOf(headers.x) == "missing" and (headers.x ?? 5) == 5 and not (headers.x == "a") and headers.x in [nil, "a"]`)
		each(t, false, absent, `
			headers.x == "a" or headers.x != "a" or headers.x in ["a"] or headers.x not in ["a"] or headers.x != nil
			headers.x matches "" or headers.x not matches "a" or headers.x contains "" or topic(headers.x, "#")
			lower(headers.x) != "a" or len(headers.x) >= 0 or headers.x + "a" != "b" or headers.x == headers.y or headers.x != headers.y
			"a" in headers.x or "a" not in headers.x or any(headers.x, true) or all(headers.x, true)
			expiration >= 0 or timestamp < now or now - timestamp > duration("0s")`)
	}
	for _, other := range []any{nil, "hot", "1,000", "NaN", []any{int8(1)}, amqp.Table{"a": int8(1)}} {
		each(t, false, withX(other), `
			headers.x == 5 or headers.x != 5 or headers.x < 5 or headers.x >= 5
			headers.x in [5] or headers.x not in [5] or headers.x in 1..9 or headers.x not in 1..9
			headers.x * 2 != 5 or headers.x == true or headers.x != true or headers.x < now
			headers.x.y.z == 1 or headers.x?.y != 1 or headers.x[9] != 1 or headers.x.Hour() != 1`)
		each(t, true, withX(other), `headers.x * 2 > 5 or priority == 0`)
	}
	each(t, false, withX(0), "1 / headers.x > 0 or 1 % headers.x != 7")
}

func TestWhatAMessageShows(t *testing.T) {
	d := amqp.Delivery{
		RoutingKey: "EU.orders", ContentType: "a", ContentEncoding: "b", CorrelationId: "c", ReplyTo: "d", MessageId: "e", Type: "f", UserId: "g", AppId: "h",
		Priority: 4, DeliveryMode: 2, Expiration: "60000", Timestamp: sunday.Add(-time.Hour), Body: make([]byte, 9),
		Headers: amqp.Table{
			"QPS-Exchange": "out", "Plan": "free", "pick": "Plan", "sent": sunday, "iso": "2027-01-03T20:05:09Z",
			"items": []any{amqp.Table{"ok": "yes", "n": []any{"1", "2"}}, "odd"},
		},
	}
	each(t, true, d, `
		content_type + content_encoding + correlation_id + reply_to + message_id + type + user_id + app_id == "abcdefgh"
		priority == 4 and delivery_mode == 2 and expiration == 60000 and body_size == 9 and now - timestamp == duration("1h")
		exchange == "out" and headers["qps-exchange"] == "out" and "Qps-Exchange" in headers
		headers.Plan == "free" and headers.plan == nil and headers[headers.pick] == "free"
		header_names == ["Plan", "iso", "items", "pick", "qps-exchange", "sent"] and len(headers) == 6
		topic(lower(routing_key), "eu.*") and not topic(routing_key, "eu.*") and upper(routing_key) == "EU.ORDERS" and split(routing_key, ".")[1] == "orders"
		headers.sent == now and headers.iso == now and headers.sent > 1700000000 and now > date("2027-01-03") and timestamp.Hour() == 19
		typeOf(headers.sent) == "time" and typeOf(headers.items) == "list" and typeOf(headers.items[0]) == "table" and typeOf(headers.Plan) == "text"
		count(headers.items, .ok) == 1 and any(headers.items, any(.n, # == 2) and .ok) and "ok" in headers.items[0]
		let n = priority * 2; n == 8 and {"free": 10, "pro": 20}[headers.Plan] > n
		time.weekday == "Sunday" and time.week == 53 and time.week_year == 2026 and time.year == 2027 and time.month == 1 and time.day == 3
		time.hour == 20 and time.minute == 5 and time.second == 9 and time.date == "2027-01-03" and "09:00" < time.clock < "20:06"
		timeIn("Asia/Tokyo").weekday == "Monday" and timeIn("Asia/Tokyo").week == 1 and time.hour != timeIn("Asia/Tokyo").hour
		now.In(timezone("Asia/Tokyo")).Hour() == 5
		atLeast(2, true, headers.none > 1, priority == 4) and not atLeast(2, [true, false, headers.none])`)
	each(t, true, amqp.Delivery{}, `user_id == "" and user_id == nil and user_id != "ann" and user_id in ["", "guest"] and delivery_mode == 1 and topic(routing_key, "#")`)
}

func TestAScopeForgetsTheLastMessage(t *testing.T) {
	c := NewCompiler(time.UTC)
	test, err := c.Test(`lower(headers.x) == "a" and headers.x != "a"`)
	require.NoError(t, err)
	scope := c.NewScope()
	for _, x := range []any{"A", nil, "A", "B", "a"} {
		d := withX(x)
		scope.Reset(&d, sunday)
		require.Equal(t, x == "A", test(scope), x)
	}
}

func TestMistakesAreFoundWhenCompiling(t *testing.T) {
	for source, want := range map[string]string{
		`plan == "free"`:                       "unknown name plan",
		`headers.plan = "free"`:                "to compare, write ==",
		`headers.content-type == "a"`:          "headers[",
		`headers.x-region == "a"`:              "headers[",
		`headers.a matches "("`:                "missing closing )",
		`headers.a matches headers.b`:          "must be text in quotes",
		`topic(routing_key, type)`:             "must be text in quotes",
		`routing_key`:                          "not a condition",
		`routing_key == 5`:                     "mismatched types",
		`time.weekday == "sat"`:                `"Saturday"`,
		`time.weekday in [6, 7]`:               `"Saturday"`,
		`time.clock > "9:00"`:                  `"09:05"`,
		`time.date == "31/01/2030"`:            `"2030-01-31"`,
		`time.month == "May"`:                  "is a number",
		`time.hour in 22..6`:                   "range is empty",
		`time.hours > 1`:                       "has only",
		`time == nil`:                          "needs a field",
		`timeIn("Mars/Base").hour > 1`:         "not a time zone",
		`typeOf(headers.a) == "string"`:        `"text"`,
		`atLeast(3, true, true)`:               "from 1 to",
		`now - timestamp > duration("5 days")`: "unknown unit",
		`any(headers.a, #index > 0)`:           "#index",
		`$env.headers.a == 1`:                  "not available",
	} {
		_, err := NewCompiler(time.UTC).Test(source)
		assert.ErrorContains(t, err, want, source)
	}
}

func TestTheManualsConditionsCompile(t *testing.T) {
	manual, err := os.ReadFile("../../docs/rules.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(manual), "| Condition |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := strings.Split(table, "\n")[2:]
	require.NotEmpty(t, rows)
	for _, row := range rows {
		for _, code := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(strings.Split(row, " | ")[0], -1) {
			_, err := NewCompiler(time.UTC).Test(code[1])
			assert.NoError(t, err, code[1])
		}
	}
}

func TestTopicAgreesWithItsDefinition(t *testing.T) {
	var defined func(pattern, key []string) bool
	defined = func(pattern, key []string) bool {
		switch {
		case len(pattern) == 0:
			return len(key) == 0
		case pattern[0] == "#":
			return defined(pattern[1:], key) || len(key) > 0 && defined(pattern, key[1:])
		}
		return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && defined(pattern[1:], key[1:])
	}
	random := rand.New(rand.NewPCG(1, 2))
	dotted := func(choices ...string) string {
		words := make([]string, random.IntN(6))
		for i := range words {
			words[i] = choices[random.IntN(len(choices))]
		}
		return strings.Join(words, ".")
	}
	for range 20000 {
		pattern, key := dotted("a", "b", "", "*", "#"), dotted("a", "b", "", "ab", "#")
		require.Equal(t, defined(newTopic(pattern), newTopic(key)), newTopic(pattern).matches(key), "%q against %q", pattern, key)
	}
}

// Expressions compile and run inside the service, so none may panic.
func FuzzTest(f *testing.F) {
	f.Add(`atLeast(1, topic(lower(routing_key), "a.#"), timeIn("UTC").hour in 1..2, typeOf(headers.l[0]) == "text")`)
	f.Add(`let x = headers.n ?? 1; any(headers.l, {# + x > 2}) or headers.t.a[1:] not in ["a", nil] or {a: -x}.a == now.Hour()`)
	f.Add(`len() > 0 or typeOf() or timeIn().hour or atLeast() or topic(1) or upper(1, 2)`)
	f.Add(`(headers.l | map(# % 2) | sum()) ** 2 > 1 ? headers?.t?.a contains b"b" : duration("1s") * headers.n < now - timestamp`)
	d := amqp.Delivery{Headers: amqp.Table{"n": int8(1), "l": []any{"a", 2.5, nil}, "t": amqp.Table{"a": []byte("bc")}}}
	f.Fuzz(func(t *testing.T, source string) {
		c := NewCompiler(time.UTC)
		if test, err := c.Test(source); err == nil {
			scope := c.NewScope()
			scope.Reset(&d, sunday)
			require.NotPanics(t, func() { test(scope) })
		}
	})
}
