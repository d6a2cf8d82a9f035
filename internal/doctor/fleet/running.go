package fleet

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"drover/api/capacity"
	"drover/internal/cli/remote"
	"drover/internal/doctor"
	"drover/internal/tlsconf"
)

const (
	askTimeout   = 10 * time.Second
	maxPageBytes = 16 << 20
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
	MayStandBy    bool
	CreateTimeout time.Duration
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
	_, isProvider := page.panics()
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
		page.diagnosePanics(report)
		page.diagnoseReconciles(report)
		page.diagnoseOperations(report, s.CreateTimeout)
		if ready { // or it refuses every call, this doctor's too
			page.diagnoseCalls(report)
		}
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
	conn, err := remote.Dial(doctor.DialAddress(s.Addr), s.Client, grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	filter := &capacity.ListFilter{States: []capacity.MachineState{capacity.MachineState_MACHINE_STATE_FAILED}}
	return capacity.NewCapacityProviderClient(conn).List(ctx, filter)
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
	case status == http.StatusOK && s.MayStandBy:
		report.OK("readiness", "it is ready, so it is the one that leads")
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
