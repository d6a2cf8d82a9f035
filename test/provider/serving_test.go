// Package provider tests the built `drover provider` from outside.
package provider

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/test/contract"
	"drover/test/rig"
)

func TestContractOnTheFakeBackend(t *testing.T) {
	t.Parallel()
	contract.Run(t, rig.StartProvider(t, "--use-fake-backend"), 600)
}

func TestMetricsAndLogs(t *testing.T) {
	t.Parallel()
	p := rig.StartProvider(t, "-use-fake-backend", "-provider", "dc1/a", "-seed-count=8", "-reconcile-interval", "10ms")
	s := contract.Shard{T: t, Client: p}
	id := s.In()[0]
	require.Equal(t, "dc1/a/OnDemand/pve.large/pve-a/000", id)
	s.Walk(id, contract.Create, contract.Configure, contract.Drain, contract.Delete, contract.Create)
	_, err := p.Get(t.Context(), &capacity.MachineRef{Id: "nothing"})
	require.Error(t, err)
	p.AwaitLog(`(?s)(level=INFO msg="transition finished" kind=\w+ machine=\S+ operation=\S+ outcome=success dur_ms=.*){5}`)

	for series, want := range map[string]float64{
		`api_calls_total{op="CloneVM",outcome="success"}`:       2,
		`api_calls_total{op="CloneVM",outcome="error"}`:         0,
		`api_calls_total{op="EnsureRunning",outcome="success"}`: 2,
		`api_calls_total{op="Configure",outcome="success"}`:     1,
		`api_calls_total{op="Drain",outcome="success"}`:         1,
		`api_duration_seconds_count{op="DeleteVM"}`:             1,
		`grpc_requests_total{code="OK",method="Create"}`:        2,
		`grpc_requests_total{code="NotFound",method="Get"}`:     1,
		`grpc_request_duration_seconds_count{method="Drain"}`:   1,
		`transitions_total{kind="Create",outcome="success"}`:    2,
		`transition_duration_seconds_count{kind="Delete"}`:      1,
		`machines{state="idle"}`:                                1,
		`machines{state="speculative"}`:                         7,
		`panics_total`:                                          0,
	} {
		require.Equal(t, want, p.Metric(series), series)
	}
	rig.Eventually(t, "the reconcile loop", func() (bool, string) { return p.Metric(`reconcile_total{outcome="success"}`) > 2, "too few runs" })
	_, page := p.HTTP("/metrics")
	require.Contains(t, page, "\ngo_goroutines ")
	require.Contains(t, page, "\nprocess_open_fds ")

	log := p.Log()
	require.Contains(t, log, "provider=dc1/a proxmox_backend=fake security=insecure offerings=4 zones=pve-a,pve-b")
	require.Contains(t, log, "level=INFO msg=rpc method=Create code=OK dur_ms=")
	require.Contains(t, log, "level=WARN msg=rpc method=Get code=NotFound dur_ms=")
	require.NotContains(t, log, "method=List")
}

func TestProbesTurnBeforeConnectionsClose(t *testing.T) {
	t.Parallel()
	p := rig.StartProvider(t, "--use-fake-backend")
	probe := func(path string, wantCode int, wantBody string) {
		code, body := p.HTTP(path)
		require.Equal(t, wantCode, code)
		require.Equal(t, wantBody, strings.TrimSpace(body))
	}
	probe("/readyz", http.StatusOK, "ready")
	watch, err := health.NewHealthClient(p.Conn).Watch(t.Context(), &health.HealthCheckRequest{})
	require.NoError(t, err)
	next := func() health.HealthCheckResponse_ServingStatus {
		reply, err := watch.Recv()
		require.NoError(t, err)
		return reply.GetStatus()
	}
	require.Equal(t, health.HealthCheckResponse_SERVING, next())

	p.Signal(syscall.SIGTERM)
	require.Equal(t, health.HealthCheckResponse_NOT_SERVING, next())
	probe("/readyz", http.StatusServiceUnavailable, "not ready")
	probe("/healthz", http.StatusOK, "ok")
	require.NoError(t, p.Conn.Close())
	require.Zero(t, p.Wait())
}

func TestReflection(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]codes.Code{"--reflection": codes.OK, "--reflection=false": codes.Unimplemented} {
		p := rig.StartProvider(t, "--use-fake-backend", flag)
		stream, err := reflection.NewServerReflectionClient(p.Conn).ServerReflectionInfo(t.Context())
		require.NoError(t, err)
		// Recv reports whatever went wrong with Send.
		_ = stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}})
		reply, err := stream.Recv()
		require.Equal(t, want, status.Code(err))
		require.Equal(t, want == codes.OK, strings.Contains(reply.String(), "bigfleet.v1alpha1.CapacityProvider"))
	}
}

func TestMutualTLSFollowsItsFiles(t *testing.T) {
	t.Parallel()
	ca, nextCA := rig.NewCA(t), rig.NewCA(t)
	served := ca.Issue(t)
	p := rig.StartProvider(t, "--use-fake-backend", "--tls-cert", served.CertFile, "--tls-key", served.KeyFile, "--tls-ca", ca.CertFile)
	require.Contains(t, p.Log(), "security=mTLS")
	list := func(trusted rig.Certificate, own ...tls.Certificate) error {
		conn, err := grpc.NewClient(p.Addr, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: trusted.Pool(), Certificates: own})))
		require.NoError(t, err)
		defer conn.Close()
		_, err = capacity.NewCapacityProviderClient(conn).List(t.Context(), &capacity.ListFilter{})
		return err
	}
	shard := ca.Issue(t, "bigfleet://shard/s1").Certificate
	require.NoError(t, list(ca, shard))
	require.Error(t, list(ca))
	require.Error(t, list(ca, nextCA.Issue(t).Certificate))

	renewed := nextCA.Issue(t)
	require.NoError(t, os.Rename(renewed.CertFile, served.CertFile))
	require.NoError(t, list(ca, shard), "halfway through a rotation the old pair serves")
	require.NoError(t, os.Rename(renewed.KeyFile, served.KeyFile))
	require.NoError(t, list(nextCA, shard))
}

func TestCallersAreHeldToTheirIdentities(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	served := ca.Issue(t)
	p := rig.StartProvider(t, "--use-fake-backend", "--tls-cert", served.CertFile, "--tls-key", served.KeyFile, "--tls-ca", ca.CertFile)
	const allowed, denied = codes.NotFound, codes.PermissionDenied
	for i, c := range []struct {
		identity           string
		asOne, asNone, ops codes.Code
	}{
		{"bigfleet://shard/two", denied, allowed, denied},
		{"bigfleet://shard/one", allowed, allowed, denied},
		{"bigfleet://cluster/one", denied, denied, denied},
		{"spiffe://shard/one", denied, allowed, denied},
		{"bigfleet://admin", allowed, allowed, allowed},
	} {
		own := ca.Issue(t, c.identity)
		conn, err := grpc.NewClient(p.Addr, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{own.Certificate}})))
		require.NoError(t, err)
		defer conn.Close()
		// A denied call carries a high epoch, which would fence the later ones if it left a mark.
		token := contract.Token{Shard: "one", Epoch: map[codes.Code]int64{denied: 99}[c.asOne], Sequence: int64(i)}
		_, err = contract.Fenced(contract.Create, "none", token).Send(capacity.NewCapacityProviderClient(conn))
		require.Equal(t, c.asOne, status.Code(err), c.identity)
		_, err = contract.Plain(contract.Create, "none").Send(capacity.NewCapacityProviderClient(conn))
		require.Equal(t, c.asNone, status.Code(err), c.identity)
		_, err = operator.NewOperatorClient(conn).Recycle(t.Context(), &operator.RecycleRequest{MachineId: "none"})
		require.Equal(t, c.ops, status.Code(err), c.identity)
		code, output := rig.Drover(t, "state", "backup", filepath.Join(t.TempDir(), "backup"),
			"--addr", p.Addr, "--tls-ca", ca.CertFile, "--tls-cert", own.CertFile, "--tls-key", own.KeyFile)
		require.Equal(t, c.ops == allowed, code == 0, output)
	}
}

func TestStartUpErrors(t *testing.T) {
	t.Parallel()
	running := rig.StartProvider(t, "--use-fake-backend")
	const fake, real = "--use-fake-backend ", "--proxmox-api-url https://127.0.0.1:1 "
	const token = "--nodes a --proxmox-token-id u@pve!t --proxmox-token-secret s "
	notes := rig.WriteFile(t, "notes", "not a database\n")
	for want, args := range map[string]string{
		"no backend":                                  "",
		"must be auto, proxmox or fake":               "--proxmox-backend other",
		"the real Proxmox backend requires --nodes":   real,
		"--proxmox-token-id":                          real + "--nodes a",
		"TLS verification material is required":       real + token,
		"read --proxmox-ca-file":                      real + token + "--proxmox-ca-file " + filepath.Join(t.TempDir(), "missing"),
		"both --tls-cert and --tls-key are required":  fake + "--tls-cert c",
		"--tls-ca set without --tls-cert/--tls-key":   fake + "--tls-ca c",
		"listen on " + running.Addr + ": ":            fake + "--addr " + running.Addr,
		"listen on " + running.MetricsAddr + ": ":     fake + "--metrics-addr " + running.MetricsAddr,
		"locked by another process":                   fake + "--state " + running.StatePath,
		"open --state " + notes:                       fake + "--state " + notes,
		"no offerings configured":                     fake + "--offerings " + rig.WriteFile(t, "offerings.json", "[]"),
		"--drain-timeout and --delete-timeout must b": fake + "--drain-timeout 0",
	} {
		p := rig.Start(t, rig.ProviderCommand(t, strings.Fields(args)...))
		require.Equal(t, 1, p.Wait(), args)
		require.Contains(t, p.Log(), want)
	}
	kept, err := os.ReadFile(notes)
	require.NoError(t, err)
	require.Equal(t, "not a database\n", string(kept))
}
