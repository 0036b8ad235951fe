package dashboard

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

const monitoring = "../deploy/monitoring"

var metricName = regexp.MustCompile(metricPrefix + `\w+`)

func scrape(totals admin.Totals, problems ...problem.Problem) string {
	response := httptest.NewRecorder()
	metricsHandler(fixedInstance{totals, problems}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func scrapeAll() string { return scrape(admin.Totals{RuleMatches: map[string]uint64{"free tier": 1}}) }

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "promtool, which comes with Prometheus, said: %s", output)
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func TestMetricsGiveTheTotals(t *testing.T) {
	metrics := scrape(admin.Totals{Owner: true, Released: 7, OldestWaitSeconds: 1.5, RuleMatches: map[string]uint64{"a": 2, "b\xff\n": 3}})
	for _, line := range []string{
		"rabbit_qps_owner 1", "rabbit_qps_connected 0", "rabbit_qps_messages_released_total 7", "rabbit_qps_messages_expired_total 0",
		"rabbit_qps_oldest_wait_seconds 1.5", `rabbit_qps_rule_matches_total{rule="a"} 2`, `rabbit_qps_rule_matches_total{rule="\"b\\xff\\n\""} 3`,
	} {
		assert.Contains(t, metrics, "\n"+line+"\n")
	}
	promtool(t, metrics, "check", "metrics")
}

func TestMetricsCountProblemsFromZero(t *testing.T) {
	for _, kind := range problem.Kinds {
		assert.Contains(t, scrapeAll(), "\nrabbit_qps_problems{kind=\""+string(kind)+"\"} 0\n")
	}
	metrics := scrape(admin.Totals{}, problem.Problem{Kind: problem.Policy, Subject: "secret-customer"}, problem.Problem{Kind: problem.Policy})
	assert.Contains(t, metrics, "\nrabbit_qps_problems{kind=\"policy\"} 2\n")
	assert.NotContains(t, metrics, "secret-customer")
}

func TestAlertRules(t *testing.T) {
	promtool(t, "", "check", "rules", filepath.Join(monitoring, "alerts.yml"))
	promtool(t, "", "test", "rules", filepath.Join(monitoring, "alerts_test.yml"))
}

func TestMonitoringNamesRealMetrics(t *testing.T) {
	served := metricName.FindAllString(scrapeAll(), -1)
	assert.Subset(t, served, metricName.FindAllString(readFile(t, monitoring, "alerts.yml"), -1))
	charted := metricName.FindAllString(readFile(t, monitoring, "grafana.json"), -1)
	assert.Subset(t, served, charted)
	assert.Subset(t, charted, served, "every metric has a panel")
}

func TestGrafanaQueriesParse(t *testing.T) {
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, monitoring, "grafana.json")), &board))
	require.NotEmpty(t, board.Panels)
	rules := "groups:\n- name: panels\n  rules:\n"
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			rules += "  - {record: panel, expr: '" + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "'}\n"
		}
	}
	path := filepath.Join(t.TempDir(), "panels.yml")
	require.NoError(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", "--lint=none", path)
}
