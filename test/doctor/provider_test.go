package doctor

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/provider/server"
	"drover/internal/pve"
	"drover/internal/pve/sim"
	"drover/internal/pve/sim/scripted"
	"drover/internal/telemetry"
	"drover/test/contract"
	"drover/test/rig"
)

var fakeBackend = []string{"--use-fake-backend"}

func TestWhatKeepsAProviderFromStartingIsNamed(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	taken, ca := other.Listener.Addr().String(), rig.NewCA(t)
	offer := func(entries string) []string {
		return []string{"--nodes", "pve1", "--offerings", rig.WriteFile(t, "offerings.yaml", entries)}
	}
	for want, flags := range map[string][]string{
		"--tls-ca set without":       {"--tls-ca", ca.CertFile},
		"private key does not match": {"--tls-cert", ca.Issue(t).CertFile, "--tls-key", ca.KeyFile},
		"listen on " + taken:         {"--addr", taken},
		"address already in use":     {"--metrics-addr", taken},
		"no offerings configured":    offer("[]"),
		"instance_type is empty":     offer("[{zone: pve1, count: 1}]"),
		"zone is empty":              offer("[{instance_type: pve.small, count: 1}]"),
		"is not in the catalog":      offer("[{instance_type: huge, zone: pve1, count: 1}]"),
		"must be positive":           offer("[{instance_type: pve.small, zone: pve1, count: 0}]"),
		"which is not in --nodes":    offer("[{instance_type: pve.small, zone: pve7, count: 1}]"),
		"invalid database":           {"--state", rig.WriteFile(t, "state.db", string(make([]byte, 1<<16)))},
		"hexadecimal digits":         {"--state-key-file", rig.WriteFile(t, "key", "short")},
		"has no prefix":              {"--state", "etcd://" + taken},
	} {
		examine(t, fakeBackend, flags...).fails(want)
	}
	examine(t, nil).fails("no backend")
	examine(t, fakeBackend).passes().has(doctor.OK, "no provider runs at")
}

func TestRunningProviderIsExamined(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t, "--seed-count", "4")
	s := contract.Shard{T: t, Client: p}
	flags := slices.Concat(cluster.Flags, []string{"--addr", p.Addr, "--metrics-addr", p.MetricsAddr, "--state", p.StatePath})
	examine(t, flags).passes().has(doctor.OK, "none is FAILED")
	examine(t, cluster.Flags, "--state", p.StatePath).fails("locked by another process")

	ids := s.In()
	require.NoError(t, cluster.SetRunning(vmidOf(t, s.Walk(ids[0], contract.Create)), false))
	s.Walk(ids[1], contract.Create)
	held := vmidOf(t, s.Walk(ids[2], contract.Create, contract.Configure))
	cluster.Guest(held).(*scripted.Guest).UpdateNode(func(n *scripted.NodeState) { n.Pods[0].Protected = true })

	s.Walk(ids[3], contract.Create, contract.Configure)

	hook := contract.Plain(contract.Configure, ids[1])
	hook.Blob = []byte("exit 7\n")
	s.Begin(hook)
	s.Await(ids[1], contract.Failed)
	p.Restart("--drain-timeout", "4s")
	s.Begin(contract.Plain(contract.Drain, ids[2]))
	s.Await(ids[2], contract.Failed)

	p.Restart("--node-name-command", "echo stranger")
	s.Begin(contract.Plain(contract.Drain, ids[3]))
	s.Await(ids[3], contract.Failed)

	v := examine(t, flags, "--addr", p.Addr, "--metrics-addr", p.MetricsAddr)
	require.Contains(t, v.has(doctor.Fail, "guest command exited 7"), "drover machine recycle "+ids[1])
	require.Contains(t, v.has(doctor.Fail, ids[2]+" is FAILED"), "poddisruptionbudgets")
	require.Contains(t, v.has(doctor.Fail, ids[3]+" is FAILED"), "--node-name-command")
	v.has(doctor.Warn, "is stopped; it keeps its slot")
	v.has(doctor.Warn, "failures of Drain")

	require.Zero(t, p.Stop())
	before, err := os.ReadFile(p.StatePath)
	require.NoError(t, err)
	examine(t, cluster.Flags, "--state", p.StatePath).passes().has(doctor.OK, "can be loaded; its format is drover provider/1")
	examine(t, cluster.Flags, "--state", p.StatePath, "--provider", "renamed").fails(p.StatePath)
	after, err := os.ReadFile(p.StatePath)
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestTroublesInTheMetricsAreNamed(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t, "--seed-count", "4", "--reconcile-interval", "200ms", "--failed-retention", "0")
	s := contract.Shard{T: t, Client: p}
	again := func(more ...string) verdict {
		return examine(t, slices.Concat(cluster.Flags, []string{"--addr", p.Addr, "--metrics-addr", p.MetricsAddr, "--state", p.StatePath}), more...)
	}
	cluster.InjectTask(sim.TaskFault{Type: "qmclone", Delay: time.Second})
	m := s.Walk(s.In()[0], contract.Create)
	_, err := p.Get(t.Context(), &capacity.MachineRef{Id: "mistyped"})
	require.Error(t, err)
	v := again().passes()
	v.has(doctor.OK, "no run since it started has failed")
	require.NotContains(t, v.output, "since it started got an error")
	require.NotContains(t, v.output, "on average")
	again("--create-timeout", "1s").has(doctor.Warn, "over half of --create-timeout")

	require.NoError(t, cluster.SetRunning(vmidOf(t, m), false))
	cluster.InjectTask(sim.TaskFault{Type: "qmstart", Error: "kvm: cannot set up guest memory"})
	s.Begin(contract.Plain(contract.Configure, m.GetId()))
	s.Await(m.GetId(), contract.Failed)
	_, err = p.Delete(t.Context(), &capacity.DeleteRequest{MachineId: "unknown"})
	require.Error(t, err)
	v = again()
	require.Contains(t, v.has(doctor.Fail, "cannot set up guest memory"), "qm start")
	v.has(doctor.Warn, "failures of EnsureRunning since it started: 1")
	v.has(doctor.Warn, "1 of 1 Delete calls since it started got an error")

	cluster.Inject(sim.Fault{Match: sim.Match{Path: "/cluster/resources"}, Status: http.StatusForbidden})
	p.AwaitLog("reconcile failed")
	require.Contains(t, again().has(doctor.Warn, "runs since it started have failed"), "reconcile failed")
	cluster.Close()
	p.Restart()
	again().fails("every run since it started has failed")
}

func vmidOf(t *testing.T, m *capacity.Machine) int {
	vm, err := pve.ParseVM(m.GetHost().GetRef())
	require.NoError(t, err)
	return vm.ID
}

func TestUnreadinessAndPanicsAreNamed(t *testing.T) {
	t.Parallel()
	log := slog.New(slog.DiscardHandler)
	probes, err := telemetry.Start("127.0.0.1:0", log)
	require.NoError(t, err)
	defer probes.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	serving := server.New(server.Config{Log: log, Metrics: probes.Registry})
	defer serving.Stop()
	go func() { _ = serving.Serve(listener) }() // ends with Stop
	flags := []string{"--addr", listener.Addr().String(), "--metrics-addr", probes.Addr}
	examine(t, fakeBackend, flags...).fails("it is not ready")

	// One that was never started panics at any call.
	serving.SetProvider(&provider.Provider{})
	probes.SetReady(true)
	examine(t, fakeBackend, flags...).fails("it has recovered from 1 in gRPC handlers", "cannot be listed")
}
