//go:build linux

package shipping

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

const monitoring = "../../deploy/monitoring"

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "promtool")
	run(t, monitoring, "promtool", "test", "rules", "alerts_test.yaml")
	alerts := submatches(`- alert: (\w+)`, read(t, monitoring, "alerts.yaml"))
	assert.Equal(t, alerts, submatches(`- alertname: (\w+)`, read(t, monitoring, "alerts_test.yaml")), "each alert needs a test")
	assert.Equal(t, alerts, submatches("(?m)^\\| `((?:Bigfleet|Drover)\\w+)`", read(t, checkout, "docs/observability.md")), "and a line in the manual")
}

// TestQueriesFindExportedSeries has promtool evaluate the queries over what a real provider and agent export.
func TestQueriesFindExportedSeries(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "promtool")
	providerPage, agentPage := metricsPages(t)

	tests := "tests:\n- interval: 1m\n  input_series:\n" +
		inputSeries(providerPage, `job="provider",instance="p",provider="dc1"`) + inputSeries(agentPage, `job="agent",instance="a"`) +
		"  promql_expr_test:\n"
	for _, query := range append(dashboardQueries(t), alertSelectors(t)...) {
		tests += fmt.Sprintf("  - {expr: %q, eval_time: 2m, exp_samples: [{labels: '{}', value: 1}]}\n", "group("+query+")")
	}
	run(t, "", "promtool", "test", "rules", rig.WriteFile(t, "queries.yaml", tests))
}

// metricsPages are the metrics of an agent, and of a provider that has done some work and refused a call.
func metricsPages(t *testing.T) (providerPage, agentPage string) {
	agent := rig.StartHost(t, "")
	provider := rig.StartProvider(t, "--use-fake-backend")
	liveOnce(t, provider)
	_, err := contract.Plain(contract.Create, "no-such-machine").Send(provider)
	require.Error(t, err)
	_, providerPage = provider.HTTP("/metrics")
	_, agentPage = agent.Request(http.MethodGet, "http://"+agent.MetricsAddr+"/metrics", "")
	return providerPage, agentPage
}

// inputSeries turns a page of metrics into series with a target's labels.
func inputSeries(page, target string) (yaml string) {
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? \S+$`).FindAllStringSubmatch(page, -1) {
		yaml += fmt.Sprintf("  - {series: %q, values: 1 2 3}\n", sample[1]+"{"+target+","+sample[2]+"}")
	}
	return yaml
}

// dashboardQueries yield something only if each panel and variable would, with the labels that its legend shows.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, monitoring, "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$provider", "dc1", "$agent", "a", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := variables.Replace(target.Expr)
			for _, label := range submatches(`\{\{(\w+)\}\}`, target.LegendFormat) {
				query = fmt.Sprintf("(%s) unless on (%s) vector(0)", query, label)
			}
			queries = append(queries, query)
		}
	}
	require.NotEmpty(t, queries)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`label_values\((\w+), (\w+)\)`).ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	return queries
}

// alertSelectors are the series that the alerts read, but for Prometheus's own up.
func alertSelectors(t *testing.T) []string {
	expressions := strings.Join(submatches(`(?s)expr:(.*?)\n +(?:for|labels):`, read(t, monitoring, "alerts.yaml")), "\n")
	selectors := submatches(`([a-z]+_\w+(?:\{.*?\})?)`, expressions)
	require.NotEmpty(t, selectors)
	return selectors
}
