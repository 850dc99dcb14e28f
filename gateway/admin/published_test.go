package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/limiter"
)

const (
	alertsFile  = "../../deploy/alerts.yml"
	grafanaFile = "../../deploy/grafana.json"
	metricsDoc  = "../../docs/metrics.md"
)

var metricName = regexp.MustCompile(`snowshed_[a-z_]+`)

// fullRig uses every feature that has a metric.
func fullRig(t *testing.T) *rig {
	t.Helper()
	policy := parse(t, shopYAML)
	policy.Filters = map[string]gateway.Filter{"products": {Capacity: 100, IDs: func(context.Context) iter.Seq2[string, error] {
		return maps.All(map[string]error{"1": nil})
	}}}
	policy.Identify = func(*http.Request) (gateway.Identity, error) { return gateway.Identity{}, nil }
	policy.Secret = []string{strings.Repeat("s", 32)}
	policy.Rooms = map[string]gateway.Room{"sale": {Rate: limiter.Rate{Count: 1, Per: time.Second}}}
	policy.Routes = append(policy.Routes, gateway.Route{Match: "POST /reviews", Defer: &gateway.Defer{}})
	r := newRig(t, redistest.Client(t, redistest.Mini(t).Addr()), policy, Config{})
	r.visit("/products/1")
	return r
}

// gatherRows returns, for each metric, how its row in the manual must begin.
func gatherRows(t *testing.T) map[string]string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(fullRig(t).admin.collector)
	families, err := registry.Gather()
	if err != nil { // as for a metric that Describe leaves out
		t.Fatal(err)
	}
	rows := map[string]string{}
	for _, f := range families {
		var labels []string
		for _, l := range f.GetMetric()[0].GetLabel() {
			labels = append(labels, l.GetName())
		}
		rows[f.GetName()] = fmt.Sprintf("| `%s` | %s | %s |", f.GetName(), strings.ToLower(f.GetType().String()), strings.Join(labels, ", "))
	}
	return rows
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualAndTheAlertsMatchTheMetrics(t *testing.T) {
	rows, manual, alerts := gatherRows(t), readFile(t, metricsDoc), readFile(t, alertsFile)
	for _, row := range slices.Sorted(maps.Values(rows)) {
		if !strings.Contains(strings.ReplaceAll(manual, "| |", "|  |"), row) {
			t.Errorf("the manual lacks %s", row)
		}
	}
	for _, name := range metricName.FindAllString(manual+alerts, -1) {
		if rows[strings.TrimSuffix(name, "_bucket")] == "" {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		if !strings.Contains(manual, alert[1]) {
			t.Errorf("the manual lacks the alert %s", alert[1])
		}
	}
}

// grafanaQueries returns the dashboard's queries, with values in place of its variables.
func grafanaQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readFile(t, grafanaFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$__rate_interval", "1m", "$job", ".*", "$route", ".*")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestGrafanaAsksForRealMetricsAndLabels(t *testing.T) {
	rows := gatherRows(t)
	suffix, matcher, grouping := regexp.MustCompile(`_(bucket|count)$`), regexp.MustCompile(`(\w+)(?:=~?|!=)"`), regexp.MustCompile(`by \(([^)]+)\)`)
	for _, query := range grafanaQueries(t) {
		var known []string
		for _, name := range metricName.FindAllString(query, -1) {
			row := rows[suffix.ReplaceAllString(name, "")]
			if row == "" {
				t.Fatalf("there is no metric %s", name)
			}
			known = append(strings.Split(strings.TrimSpace(strings.Split(row, "|")[3]), ", "), "job", "le")
		}
		for _, found := range slices.Concat(matcher.FindAllStringSubmatch(query, -1), grouping.FindAllStringSubmatch(query, -1)) {
			for label := range strings.SplitSeq(found[1], ", ") {
				if !slices.Contains(known, label) {
					t.Errorf("there is no label %s in %s", label, query)
				}
			}
		}
	}
}

func TestPromtoolAcceptsWhatWePublish(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		if os.Getenv("SNOWSHED_REQUIRE_REDIS") == "1" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	rules, rulesFile := "groups:\n- name: grafana\n  rules:\n", filepath.Join(t.TempDir(), "grafana.yml")
	for i, query := range grafanaQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	if err := os.WriteFile(rulesFile, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	scraped := fullRig(t).ask("GET /metrics", "").Body.String()
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", alertsFile, rulesFile}, {"test", "rules", "../../deploy/alerts_test.yml"}} {
		cmd := exec.CommandContext(t.Context(), "promtool", args...)
		cmd.Stdin = strings.NewReader(scraped)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}
