package fleet

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"drover/api/capacity"
	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/tlsconf"
)

const (
	askTimeout   = 10 * time.Second
	maxPageBytes = 16 << 20
	maxListBytes = 256 << 20
	// maxFailures keeps a fleet that has failed as a whole from burying the other findings.
	maxFailures = 20
	logFix      = "journalctl -u drover-provider -n 100"
)

// Server is where a provider would listen, or does.
type Server struct {
	Addr, MetricsAddr string
	// Client is how to call it. The zero value is plaintext.
	Client tlsconf.Files
	// MayStandBy says that not being ready can be as it should.
	MayStandBy bool
}

// Diagnose checks that the addresses are free, or else how the provider that holds them is doing. It returns whether one does.
func (s Server) Diagnose(ctx context.Context, report *doctor.Report) (running bool) {
	addrErr := doctor.TryListen(s.Addr)
	var metricsErr error
	if s.MetricsAddr != "" {
		metricsErr = doctor.TryListen(s.MetricsAddr)
	}
	var page metrics
	var failed *capacity.MachineList
	var listErr error
	if addrErr != nil {
		failed, listErr = s.listFailed(ctx)
		if metricsErr != nil {
			_, text := s.get(ctx, "/metrics")
			page = metrics(text)
		}
	}
	panics, isProvider := page.value("panics_total")
	running = addrErr != nil && (listErr == nil || isProvider)

	if !running {
		report.Passes("address", addrErr, doctor.ListenFix(s.Addr, "--addr"))
	}
	if !isProvider {
		report.Passes("address", metricsErr, doctor.ListenFix(s.MetricsAddr, "--metrics-addr"))
	}
	if !running {
		report.OKUnlessFaulted("address", "no provider runs at "+s.Addr+", and one could listen there")
		return false
	}

	report.OK("provider", "one runs at "+s.Addr)
	ready := true
	if isProvider {
		ready = s.diagnoseReadiness(ctx, report)
		page.diagnose(report, panics)
	} else {
		report.Warn("provider", "its metrics cannot be read, so panics and readiness are not checked", "# give --metrics-addr as the provider has it")
	}
	if listErr == nil {
		diagnoseMachines(report, failed.GetMachines())
	} else if ready {
		report.Fail("machines", "they cannot be listed: "+listErr.Error(), "# if the provider has TLS, give --client-ca, and with --tls-ca also --client-cert and --client-key")
	}
	return true
}

func (s Server) listFailed(ctx context.Context) (*capacity.MachineList, error) {
	security := insecure.NewCredentials()
	if s.Client != (tlsconf.Files{}) {
		config, err := tlsconf.Client(s.Client)
		if err != nil {
			return nil, err
		}
		security = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient(doctor.DialAddress(s.Addr), grpc.WithTransportCredentials(security), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	filter := &capacity.ListFilter{States: []capacity.MachineState{capacity.MachineState_MACHINE_STATE_FAILED}}
	return capacity.NewCapacityProviderClient(conn).List(ctx, filter, grpc.MaxCallRecvMsgSize(maxListBytes))
}

// get returns zero for no answer.
func (s Server) get(ctx context.Context, path string) (status int, body string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+doctor.DialAddress(s.MetricsAddr)+path, nil)
	if err != nil {
		return 0, ""
	}
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(reply.Body, maxPageBytes)) // a part still says whose page it is
	return reply.StatusCode, string(content)
}

func (s Server) diagnoseReadiness(ctx context.Context, report *doctor.Report) bool {
	status, _ := s.get(ctx, "/readyz")
	switch {
	case status == http.StatusOK:
		report.OK("readiness", "it is ready")
	case s.MayStandBy:
		report.Warn("readiness", "it is not ready: it stands by, or cannot reach etcd", logFix+"  # if it stands by, examine the active one")
	default:
		report.Fail("readiness", "it is not ready: it is starting or stopping, or has no state and cannot reach its backend", logFix)
	}
	return status == http.StatusOK
}

func diagnoseMachines(report *doctor.Report, failed []*capacity.Machine) {
	for _, m := range failed[:min(len(failed), maxFailures)] {
		report.Fail("machines", m.GetId()+" is FAILED: "+m.GetLastError(),
			fixFor(m.GetLastError())+"\n"+doctor.Command("drover", "machine", "recycle", m.GetId())+"  # then; it destroys the VM")
	}
	if more := len(failed) - maxFailures; more > 0 {
		report.Fail("machines", fmt.Sprintf("%d more are FAILED", more), "drover machine list")
	}
	report.OKUnlessFaulted("machines", "none is FAILED")
}

// metrics is a provider's page of them.
type metrics string

func (m metrics) value(series string) (value float64, found bool) {
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(provider.MetricPrefix+series) + ` (\S+)$`).FindStringSubmatch(string(m))
	if match == nil {
		return 0, false
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return value, err == nil
}

var failedCalls = regexp.MustCompile(`api_calls_total\{op="(\w+)",outcome="error"\} ([1-9]\S*)`)

func (m metrics) diagnose(report *doctor.Report, panics float64) {
	if panics > 0 {
		report.Fail("panics", fmt.Sprintf("it has recovered from %.0f in gRPC handlers, which is a bug", panics),
			"journalctl -u drover-provider | grep 'recovered panic'  # report it, with these lines")
	}
	report.OKUnlessFaulted("panics", "none since it started")
	failures, _ := m.value(`reconcile_total{outcome="error"}`)
	if successes, _ := m.value(`reconcile_total{outcome="success"}`); failures > 0 {
		report.Warn("reconcile", fmt.Sprintf("%.0f of %.0f runs since it started have failed", failures, failures+successes),
			"journalctl -u drover-provider | grep 'reconcile failed'")
	}
	for _, match := range failedCalls.FindAllStringSubmatch(string(m), -1) {
		report.Warn("operations", fmt.Sprintf("failures of %s since it started: %s", match[1], match[2]), "journalctl -u drover-provider | grep level=WARN")
	}
}
