package provider

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/pve"
	"drover/internal/pve/sim"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

func TestContractOnTheSimulator(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("PVE ", version), func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartSim(t, sim.Config{Version: version, OldHTTP: version == 8})
			contract.Run(t, cluster.StartProvider(t, "--seed-count", "8", "--reconcile-interval", "200ms"), 100)
			require.Empty(t, cluster.VMs())
			require.Empty(t, cluster.Volumes())
		})
	}
}

func TestBurstOnAContendedClusterSurvivesAKill(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{Latencies: sim.Realistic(0.02)})
	p := cluster.StartProvider(t, "--seed-count", "64")
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	for _, id := range ids {
		s.Begin(contract.Plain(contract.Create, id))
	}
	rig.Eventually(t, "some VMs", func() (bool, string) { return len(cluster.VMs()) > 10, "too few" })
	p.Restart()
	for _, id := range ids {
		s.Await(id, contract.Idle)
	}
	require.Len(t, cluster.VMs(), 64)
}

func guestFile(t *testing.T, cluster rig.Sim, ref, path string) string {
	vm, err := pve.ParseVM(ref)
	require.NoError(t, err)
	content, _ := cluster.Guest(vm.ID).ReadFile(t.Context(), path) // a missing file reads as empty
	return string(content)
}

func TestHookRunsOnceAcrossRestartsAndItsSecretStaysHidden(t *testing.T) {
	t.Parallel()
	const secret = "abcdef.0123456789abcdef"
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t)
	s := contract.Shard{T: t, Client: p}
	id := s.In()[0]
	ref := s.Walk(id, contract.Create).GetHost().GetRef()

	call := contract.Plain(contract.Configure, id)
	call.Blob = []byte("echo ran >>/tmp/runs; sleep 3; echo 'token " + secret + " is not valid' >&2; exit 7\n")
	s.Begin(call)
	rig.Eventually(t, "the hook", func() (bool, string) { return guestFile(t, cluster, ref, "/tmp/runs") != "", "no run" })
	require.Zero(t, p.Stop())
	state, err := os.ReadFile(p.StatePath)
	require.NoError(t, err)
	require.NotContains(t, string(state), secret)
	p.Restart()
	p.Restart()

	reason := s.Await(id, contract.Failed).GetLastError()
	require.Contains(t, reason, "run bootstrap on guest "+ref)
	require.Contains(t, reason, "guest command exited 7")
	require.Contains(t, reason, "is not valid")
	require.Equal(t, "ran\n", guestFile(t, cluster, ref, "/tmp/runs"))
	p.AwaitLog(`level=WARN msg="transition finished" kind=Configure .* outcome=error .*exited 7`)
	require.NotContains(t, reason+p.Log(), secret)
	require.NotContains(t, p.Log(), cluster.Token().Secret)
	require.EqualValues(t, 1, p.Metric(`api_calls_total{op="Configure",outcome="error"}`))
}

func TestSilentOrBabblingGuestsFailAlone(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	s := contract.Shard{T: t, Client: cluster.StartProvider(t)}
	ids := s.In()
	silent, babbling, sound := ids[:6], ids[6], ids[7] // on one node, which has three API workers
	for _, id := range silent {
		vm, err := pve.ParseVM(s.Walk(id, contract.Create).GetHost().GetRef())
		require.NoError(t, err)
		require.NoError(t, cluster.SetAgent(vm.ID, sim.Agent{Silent: true}))
		s.Begin(contract.Plain(contract.Configure, id))
	}
	s.Walk(babbling, contract.Create)
	babble := contract.Plain(contract.Configure, babbling)
	babble.Blob = []byte(`junk=$(printf '\377\033[2J\n.'); for _ in 1 2 3 4 5 6 7 8 9 a b c d e f g h; do junk=$junk$junk; done; echo "$junk" >&2; exit 1`)
	s.Begin(babble)

	s.Walk(sound, contract.Create, contract.Configure, contract.Drain, contract.Delete)
	reason := s.Await(babbling, contract.Failed).GetLastError()
	require.Regexp(t, `exited 1: \PC+$`, reason, "no control character reaches a terminal")
	require.InDelta(t, 1024, len(reason), 100)
	require.Equal(t, silent, s.In(contract.Configuring))
}

func TestLostStateIsRebuiltFromOwnVMsOnly(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t, "--provider", "lab")
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	stopped := s.Walk(ids[0], contract.Create)
	s.Walk(ids[1], contract.Create)
	configure := contract.Plain(contract.Configure, ids[1])
	configure.Metadata = map[string]string{"team": "maps\x00"}
	s.Do(configure)
	vm, err := pve.ParseVM(stopped.GetHost().GetRef())
	require.NoError(t, err)
	require.NoError(t, cluster.SetRunning(vm.ID, false))

	neighbour := contract.Shard{T: t, Client: cluster.StartProvider(t, "--provider", "lab/east")}
	require.Len(t, neighbour.In(contract.Speculative), len(ids))

	p.Kill()
	require.NoError(t, os.Remove(p.StatePath))
	p.Restart()
	require.Equal(t, ids[:1], s.In(contract.Idle))
	require.Equal(t, ids[2:], s.In(contract.Speculative))
	require.Equal(t, "blue", s.Await(ids[1], contract.Configured).GetCluster())
	require.Equal(t, configure.Metadata, s.Get(ids[1]).GetShardMetadata())
	s.Walk(ids[0], contract.Configure)
	require.Len(t, cluster.VMs(), 2)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	for _, guests := range []string{"scripted", "qemu"} {
		t.Run(guests, func(t *testing.T) {
			t.Parallel()
			if guests == "qemu" {
				testenv.TinyGuest(t)
			}
			demo := rig.Start(t, exec.Command(testenv.Binary(t, "drover"), "demo", "--sim", "--guests", guests))
			require.Zero(t, demo.Wait())
			_, configured, _ := strings.Cut(demo.Log(), "CONFIGURING -> CONFIGURED")
			require.Contains(t, configured, "\n    hello from a bootstrapped guest\n")
			require.Contains(t, configured, "DELETING -> SPECULATIVE")
		})
	}
}
