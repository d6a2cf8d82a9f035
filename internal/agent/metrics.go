package agent

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"drover/api/host"
)

type metrics struct {
	findings, repairs *prometheus.CounterVec
	patrols           prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, a *Agent) *metrics {
	auto := promauto.With(registry)
	m := &metrics{
		findings: auto.NewCounterVec(prometheus.CounterOpts{Name: "drover_agent_drift_found_total", Help: "Differences between a record and the host."}, []string{"kind"}),
		repairs:  auto.NewCounterVec(prometheus.CounterOpts{Name: "drover_agent_drift_repaired_total", Help: "Resources that were put right."}, []string{"kind"}),
		patrols:  auto.NewCounter(prometheus.CounterOpts{Name: "drover_agent_watchdog_runs_total", Help: "Inspections of the whole host."}),
	}
	for _, t := range a.tables() {
		kind, _, _ := t.census()
		m.findings.WithLabelValues(kind)
		m.repairs.WithLabelValues(kind)
	}
	registry.MustRegister(prometheus.CollectorFunc(a.collect))
	return m
}

var drifting = prometheus.NewDesc("drover_agent_drifting", "Resources that now differ from their records.", []string{"kind"}, nil)

func (a *Agent) collect(out chan<- prometheus.Metric) {
	for _, t := range a.tables() {
		a.mu.Lock()
		kind, byState, drifted := t.census()
		a.mu.Unlock()
		out <- prometheus.MustNewConstMetric(drifting, prometheus.GaugeValue, float64(drifted), kind)

		// These keep the names that the agent "two" gave them.
		count := prometheus.NewDesc("syonad_"+strings.ReplaceAll(kind, "-", "_")+"s_total", "Resources by state.", []string{"state"}, nil)
		states := []host.State{host.Creating, host.Running, host.Failed, host.Deleting, host.Deleted}
		if kind == a.VMs.kind {
			states = append(states, host.Stopping, host.Stopped, host.Starting)
		}
		for _, state := range states {
			out <- prometheus.MustNewConstMetric(count, prometheus.GaugeValue, float64(byState[state]), string(state))
		}
	}
}
