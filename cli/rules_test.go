package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func saveRules(t *testing.T, content string) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("rules.yaml", []byte(content), 0o600))
}

// Each console block of the manual runs against the rule file above it.
func TestRulesManualShowsWhatIsPrinted(t *testing.T) {
	manual, err := os.ReadFile("../docs/rules.md")
	require.NoError(t, err)
	commands := 0
	for _, block := range regexp.MustCompile("(?s)```(yaml|console)\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if block[1] == "yaml" {
			saveRules(t, block[2])
			require.Zero(t, typed(t, "rules check rules.yaml").code, block[2])
			continue
		}
		for _, example := range strings.Split(block[2], "$ rabbit-qps ")[1:] {
			line, printed, _ := strings.Cut(example, "\n")
			require.Equal(t, outcome{stdout: printed}, typed(t, line), line)
			commands++
		}
	}
	require.Equal(t, strings.Count(string(manual), "$ rabbit-qps "), commands)
}

func TestRulesExplainDescribesEveryPartOfAMessage(t *testing.T) {
	saveRules(t, `
rules:
  - name: all
    if: |
      headers.id == 9007199254740993 and "a" in headers.tags and headers.user.plan == "pro" and headers.user.teams[0].name == "x"
      and priority == 5 and content_type == "text/plain" and now - timestamp == duration("1h") and body_size == 2048
    then: {key: headers.id, delay: 0, to: {exchange: "e*"}}
`)
	got := typed(t, `rules explain --rules rules.yaml --json --routing-key k --existing-exchange e1 --body-size 2KiB --at 2030-01-01T02:00+01:00 `+
		`--headers {"id":9007199254740993,"tags":["a"],"user":{"plan":"pro","teams":[{"name":"x"}]}} `+
		`--property priority=5 --property Content-Type=text/plain --property timestamp=2030-01-01T00:00:00Z`)
	require.Empty(t, got.stderr)
	require.JSONEq(t, `{
		"rules": [{"name": "all", "result": "matched"}], "set": {"qps-delay": "0", "qps-key": "9007199254740993"}, "key": "9007199254740993",
		"limits": [{"name": "9007199254740993", "per_second": 0, "burst": 1, "cost": 1}], "destinations": [{"exchange": "e1", "routing_key": "k"}]
	}`, got.stdout)
}

func TestRulesExplainShowsDeadLetters(t *testing.T) {
	saveRules(t, "filters: {max_body: 10}\nrules: [{name: keyed, if: headers.user != nil, then: {key: headers.user}}]")
	require.Contains(t, typed(t, "rules explain rules.yaml --to q --body-size 11").stdout, "skipped      keyed\n\ndead letter  filter max_body")
	require.Regexp(t, "dead letter .*own", typed(t, "rules explain rules.yaml --to qps_ingress --header user=a").stdout)
	require.Regexp(t, "dead letter .*qps-key", typed(t, "rules explain rules.yaml --to q").stdout)
	require.Contains(t, typed(t, "rules explain rules.yaml --to q --header user=\x1b[2J").stdout, `key          "\x1b[2J"`)

	saveRules(t, "rules: [{name: a, if: headers.a, then: {max_ready: 5}}, {name: b, if: headers.b, then: {key: 1, to: {exchange: x}}}]")
	require.Regexp(t, "dead letter .*qps-max-ready", typed(t, "rules explain rules.yaml --to q --header a=1 --header b=1").stdout)
}

func TestRulesCommandsRefuseMistakes(t *testing.T) {
	saveRules(t, "rules:\n  - name: a\n    than: {}\n")
	for line, want := range map[string]outcome{
		"rules check rules.yaml":                          {code: exitFailure, stderr: `rules.yaml:3: unknown field "than"`},
		"rules check absent.yaml":                         {code: exitFailure, stderr: "absent.yaml: no such file"},
		"rules check":                                     {code: exitUsage, stderr: "FILE"},
		"rules explain rules.yaml --at 2030-01-05T09:30":  {code: exitUsage, stderr: "with its zone"},
		"rules explain rules.yaml --property colour=red":  {code: exitUsage, stderr: "one of app_id"},
		"rules explain rules.yaml --property priority=-1": {code: exitUsage, stderr: "0 to 255"},
		"rules explain rules.yaml --headers [1]":          {code: exitUsage, stderr: "JSON object"},
		"rules explain rules.yaml --body-size 1TB":        {code: exitUsage, stderr: "512MiB"},
	} {
		got := typed(t, line)
		require.Equal(t, want.code, got.code, line)
		require.Contains(t, got.stderr, want.stderr, line)
	}
}
