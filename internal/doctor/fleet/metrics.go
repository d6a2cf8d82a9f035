package fleet

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"drover/internal/doctor"
	"drover/internal/provider"
)

// refusedShare is that of the alert on gRPC errors.
const refusedShare = 0.05

// metrics is a provider's page of them. Its counters begin at the provider's start.
type metrics string

// sums adds up the series that match a pattern, by the pattern's one group.
func (m metrics) sums(pattern string) map[string]float64 {
	sums := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^`+provider.MetricPrefix+pattern+` (\S+)$`).FindAllStringSubmatch(string(m), -1) {
		if value, err := strconv.ParseFloat(match[2], 64); err == nil {
			sums[match[1]] += value
		}
	}
	return sums
}

// panics also tells a provider's page from any other.
func (m metrics) panics() (count float64, isProvider bool) {
	count, isProvider = m.sums(`(panics)_total`)["panics"]
	return count, isProvider
}

func (m metrics) diagnosePanics(report *doctor.Report) {
	if panics, _ := m.panics(); panics > 0 {
		report.Fail("panics", fmt.Sprintf("it has recovered from %.0f in gRPC handlers, which is a bug", panics),
			inLog("recovered panic")+"  # report it, with these lines")
	}
	report.OKUnlessFaulted("panics", "none since it started")
}

func (m metrics) diagnoseReconciles(report *doctor.Report) {
	runs := m.sums(`reconcile_total\{outcome="(\w+)"\}`)
	switch failures, successes := runs["error"], runs["success"]; {
	case failures > 0 && successes == 0:
		report.Fail("reconcile", fmt.Sprintf("every run since it started has failed (%.0f), so VMs that vanish or move go unnoticed", failures), inLog("reconcile failed"))
	case failures > 0:
		report.Warn("reconcile", fmt.Sprintf("%.0f of %.0f runs since it started have failed", failures, failures+successes), inLog("reconcile failed"))
	case successes > 0:
		report.OK("reconcile", "no run since it started has failed")
	}
}

func (m metrics) diagnoseOperations(report *doctor.Report, createTimeout time.Duration) {
	failures := m.sums(`api_calls_total\{op="(\w+)",outcome="error"\}`)
	for _, op := range slices.Sorted(maps.Keys(failures)) {
		if failures[op] > 0 {
			report.Warn("operations", fmt.Sprintf("failures of %s since it started: %.0f", op, failures[op]), inLog("level=WARN"))
		}
	}
	clones := m.sums(`api_duration_seconds_(sum|count)\{op="CloneVM"\}`)
	if mean := time.Duration(clones["sum"] / max(clones["count"], 1) * float64(time.Second)); mean > createTimeout/2 {
		report.Warn("operations", fmt.Sprintf("CloneVM takes %s on average, over half of --create-timeout: the storage is slow or busy, or the guest boots slowly",
			mean.Round(100*time.Millisecond)), "# use linked clones or faster storage, or raise --create-timeout")
	}
}

// diagnoseCalls leaves out Get and the operator's calls, where an error is most often a mistyped id.
func (m metrics) diagnoseCalls(report *doctor.Report) {
	const methods = `method="(Create|Configure|Drain|Delete|List)"`
	calls, answered := m.sums(`grpc_requests_total\{code="\w+",`+methods+`\}`), m.sums(`grpc_requests_total\{code="OK",`+methods+`\}`)
	for _, method := range slices.Sorted(maps.Keys(calls)) {
		if refused := calls[method] - answered[method]; refused > calls[method]*refusedShare {
			report.Warn("calls", fmt.Sprintf("%.0f of %.0f %s calls since it started got an error", refused, calls[method], method),
				inLog("WARN msg=rpc method="+method))
		}
	}
}

func inLog(text string) string {
	return "journalctl -u drover-provider | " + doctor.Command("grep", text)
}
