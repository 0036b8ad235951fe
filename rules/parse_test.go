package rules

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// ruleWith makes a file whose third line is the first of the given ones.
func ruleWith(lines ...string) string {
	return "rules:\n  - name: a\n    " + strings.Join(lines, "\n    ") + "\n"
}

var badFiles = map[string]string{
	"":                                      `1: the file is empty`,
	"# nothing\n---\n":                      `1: the file is empty`,
	"rules: []\n---\nrules: []":             `2: a second YAML document`,
	"rules:\n\t- name: a":                   `2: not valid YAML`,
	"rules: []\n# caf\xe9":                  `2: this is not UTF-8`,
	"rules: []\n\x1b[2J: 1":                 `2: this is not UTF-8`,
	"rules: []\nrules: []":                  `2: "rules" is there twice`,
	"rules: &a [*a]":                        `1: the file holds too much`,
	"- name: a":                             `1: the file must have the form`,
	"rules: []\nfilter:\n  max_body: 1":     `2: unknown field "filter"; the file may have: timezone, filters, rules`,
	"timezone: CEST":                        `1: timezone: "CEST" is not a time zone`,
	"filters:\n  max_body: 1,5MB":           `2: max_body is "1,5MB"`,
	"filters:\n  max_body: 1.000":           `2: max_body is "1.000"`,
	"filters:\n  max_body: -1":              `2: max_body is "-1"`,
	"filters:\n  max_body:":                 `2: max_body has no value`,
	"filters: {min_body: 2, max_body: 1}":   `1: min_body is above max_body`,
	"filters: {max_header_depth: 0}":        `1: max_header_depth is "0"`,
	"rules:\n  name: a":                     `2: rules must be a list`,
	"rules:\n  - then: {}":                  `2: a rule needs a name`,
	ruleWith("then: {}") + "  - name: a":    `4: two rules are named "a"`,
	ruleWith("if: true"):                    `2: rule "a": it needs then or else`,
	ruleWith("else: {}"):                    `3: rule "a": else needs an if`,
	ruleWith("if:", "then: {}"):             `3: rule "a": if has no value`,
	ruleWith("then:"):                       `3: rule "a": then is empty`,
	ruleWith("if: ! (true)", "then: {}"):    `3: YAML takes a leading !`,
	ruleWith("if: !headers.a", "then: {}"):  `3: YAML takes a leading !`,
	ruleWith("then:", "  rat: 1/s"):         `4: rule "a": unknown field "rat"`,
	ruleWith("then:", "  rate: 10"):         `4: rule "a": qps-rate is "10": it has no period`,
	ruleWith("then: {burst: 1,000}"):        `3: rule "a": unknown field "000"`,
	ruleWith("then: {cost: -1}"):            `3: rule "a": qps-cost is "-1"`,
	ruleWith(`then: {key: "billing"}`):      `3: rule "a": key: unknown name billing`,
	ruleWith(`then: {key: nil}`):            `3: rule "a": key: it never has a usable value`,
	ruleWith("then: {limits: {x: 5}}"):      `3: rule "a": qps-limit-x is "5"`,
	ruleWith("then: {limits: {x: {}}}"):     `3: rule "a": a limit needs a rate`,
	ruleWith("then: {goto: a}"):             `3: rule "a": goto: "a" is not a later rule`,
	ruleWith("then: {goto: b}"):             `3: rule "a": goto: no rule is named "b"`,
	ruleWith("then: {stop: maybe}"):         `3: rule "a": stop is "maybe"`,
	ruleWith("then: {reject: false}"):       `3: rule "a": reject takes a reason`,
	ruleWith("then: {reject: x, add: q}"):   `3: rule "a": add has no effect beside reject`,
	ruleWith(`then: {add: "/(/"}`):          `3: rule "a": a destination: error parsing regexp`,
	ruleWith(`then: {add: q, remove: "*"}`): `3: rule "a": "q" is added and also removed`,

	ruleWith("if: true") + "   then: {}":                                 `4: not valid YAML`,
	ruleWith("then: {}", `if: "a" in headers`):                           `4: not valid YAML`,
	ruleWith("if: true", `then: {key: headers["a"]}`):                    `4: not valid YAML: did not find expected ',' or '}'; an expression or pattern may need single quotes`,
	ruleWith("if: true", "then: {add: *x}"):                              `4: not valid YAML: unknown anchor`,
	ruleWith("then:", "  remove: a, b"):                                  `4: rule "a": a destination is "a, b": write a list`,
	ruleWith("then: {add: {queues_from: h}}"):                            `3: rule "a": say under allow`,
	ruleWith("then: {add: {queue: q, exchange: e}}"):                     `3: rule "a": a destination needs exactly one`,
	ruleWith("then: {add: {queue: q, routing_key: k}}"):                  `3: rule "a": routing_key goes with an exchange`,
	ruleWith("if: |", "  true and", "  nope", "then: {}"):                `5: rule "a": if: unknown name nope`,
	ruleWith(`if: any(headers.tags, # == "a")`, "then: {}"):              `put the whole expression in single quotes`,
	"rules: []\n#" + strings.Repeat("x", MaxFileBytes):                   `1: the file is larger than 1 MiB`,
	"rules:\n" + strings.Repeat("  - {name: a, then: {}}\n", maxRules+1): `2: there are 1001 rules`,
}

func TestABadFileIsRefusedWithLineAndCause(t *testing.T) {
	for content, want := range badFiles {
		set, err := Parse("rules.yaml", []byte(content))
		assert.Nil(t, set)
		if assert.ErrorContains(t, err, want, "%.200s", content) {
			assert.Regexp(t, `^rules.yaml:\d+: [^\n]+$`, err.Error())
		}
	}
}

const sample = `rules:
  - name: café
    if: |
      headers.plan == "größe"
      and priority == 0
    then: &free
      key: headers.user
      rate: 10/min
  - name: again
    then: {<<: *free, rate: 20/min, add: [hot]}
`

func TestFilesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, content := range []string{sample, windows, "\ufeff" + windows, utf16, "---\n" + sample + "---\n", strings.TrimSpace(sample), strings.ReplaceAll(sample, " ", "\u00a0")} {
		got, steps := mustParse(t, content).Explain(toWork(amqp.Table{"plan": "größe", "user": "ann"}), fridayNight, nil)
		require.Equal(t, Outcome{Set: map[string]string{"qps-key": "ann", "qps-rate": "20/min"}, Routes: queues("work", "hot")}, got)
		require.Equal(t, []Step{{"café", true, true}, {"again", true, true}}, steps)
	}
}

// A reload parses in the running service, so no file may make it panic.
func FuzzParse(f *testing.F) {
	f.Add(sample)
	for content := range badFiles {
		f.Add(content[:min(len(content), 200)])
	}
	d := toWork(amqp.Table{"plan": "größe", "user": int8(1)})
	f.Fuzz(func(t *testing.T, content string) {
		set, err := Parse("rules.yaml", []byte(content))
		if err != nil {
			require.Regexp(t, `^rules.yaml:\d+: `, err.Error())
			return
		}
		require.Equal(t, set.Apply(d, fridayNight, nil), set.Apply(d, fridayNight, nil))
	})
}
