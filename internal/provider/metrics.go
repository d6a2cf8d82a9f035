package provider

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// MetricPrefix is that of BigFleet's Proxmox provider, on every backend, so that dashboards and alerts carry over.
const MetricPrefix = "bigfleet_proxmox_"

// Values of the op label, one for each method of Backend.
const (
	opCloneVM         = "CloneVM"
	opDeleteVM        = "DeleteVM"
	opDescribeManaged = "DescribeManaged"
	opEnsureRunning   = "EnsureRunning"
	opConfigure       = "Configure"
	opDrain           = "Drain"
)

const (
	outcomeSuccess = "success"
	outcomeError   = "error"
	outcomeTimeout = "timeout"
)

func outcomeOf(err error) string {
	if err != nil {
		return outcomeError
	}
	return outcomeSuccess
}

// metrics are registered as one, so that they can go when the provider stops.
type metrics struct {
	*prometheus.Registry
	calls, transitions, reconciles *prometheus.CounterVec
	callTime, transitionTime       *prometheus.HistogramVec
	vanished, healed               prometheus.Counter
}

func newMetrics(p *Provider) *metrics {
	registry := prometheus.NewRegistry()
	auto := promauto.With(prometheus.WrapRegistererWithPrefix(MetricPrefix, registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		Registry:    registry,
		calls:       counter("api_calls_total", "Backend operations.", "op", "outcome"),
		transitions: counter("transitions_total", "Finished transitions.", "kind", "outcome"),
		reconciles:  counter("reconcile_total", "Comparisons of the records with the backend.", "outcome"),
		vanished:    counter("vms_vanished_total", "VMs that something other than this provider removed.").WithLabelValues(),
		healed:      counter("slots_healed_total", "FAILED machines that were cleaned up and replaced.").WithLabelValues(),
		callTime: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "api_duration_seconds", Help: "Time taken by backend operations.",
		}, []string{"op"}),
		transitionTime: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "transition_duration_seconds", Help: "Time from acknowledging a transition to its end.",
			Buckets: []float64{.1, .25, .5, 1, 2.5, 5, 10, 20, 30, 60, 120, 240, 480, 900},
		}, []string{"kind"}),
	}
	for _, state := range States {
		auto.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "machines", Help: "Machines by state.", ConstLabels: prometheus.Labels{"state": string(state)},
		}, func() float64 { return float64(p.fleet.count(state)) })
	}
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "spares_ready", Help: "VMs that are booted and wait for a Create."},
		func() float64 { return float64(len(p.readySpares())) })

	// An alert on increase() misses the first event of a series that did not start at zero.
	for _, outcome := range []string{outcomeSuccess, outcomeError} {
		m.reconciles.WithLabelValues(outcome)
		for _, op := range []string{opCloneVM, opDeleteVM, opDescribeManaged, opEnsureRunning, opConfigure, opDrain} {
			m.calls.WithLabelValues(op, outcome)
		}
	}
	for kind := range paths {
		for _, outcome := range []string{outcomeSuccess, outcomeError, outcomeTimeout} {
			m.transitions.WithLabelValues(string(kind), outcome)
		}
	}
	return m
}

func (m *metrics) observeCall(op string, err error, took time.Duration) {
	m.calls.WithLabelValues(op, outcomeOf(err)).Inc()
	m.callTime.WithLabelValues(op).Observe(took.Seconds())
}

func (m *metrics) observeTransition(kind Kind, outcome string, took time.Duration) {
	m.transitions.WithLabelValues(string(kind), outcome).Inc()
	m.transitionTime.WithLabelValues(string(kind)).Observe(took.Seconds())
}
