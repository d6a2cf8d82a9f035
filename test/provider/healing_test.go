package provider

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/operator"
	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

func TestSlotsHealOnProxmox(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t, "--seed-count", "3", "--failed-retention", "1s", "--drain-command", "exit 1")
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	awaitSuccessor := func(id string) {
		rig.Eventually(t, "the slot to heal", func() (bool, string) { return slices.Contains(s.In(contract.Speculative), id+"-1"), id })
		require.NotContains(t, s.In(), id)
	}

	s.Walk(ids[0], contract.Create, contract.Configure)
	s.Begin(contract.Plain(contract.Drain, ids[0]))
	s.Await(ids[0], contract.Failed)
	p.AwaitLog(`msg="failed machine stays" .*drover machine recycle`)

	s.Walk(ids[1], contract.Create)
	neverJoins := contract.Plain(contract.Configure, ids[1])
	neverJoins.Blob = []byte("rm -rf /etc/kubernetes /var/lib/kubelet; exit 1")
	s.Begin(neverJoins)
	awaitSuccessor(ids[1])

	require.NoError(t, cluster.SetAgent(0, sim.Agent{ExecDisabled: true}))
	s.Begin(contract.Plain(contract.Create, ids[2]))
	awaitSuccessor(ids[2])
	cluster.Heal()
	require.Len(t, cluster.VMs(), 1)

	_, err := operator.NewOperatorClient(p.Conn).Recycle(t.Context(), &operator.RecycleRequest{MachineId: ids[0]})
	require.NoError(t, err)
	awaitSuccessor(ids[0])
	require.Empty(t, cluster.VMs())
	require.Empty(t, cluster.Volumes())
	s.Walk(ids[0]+"-1", contract.Create)
}

func TestReimagingLeavesNothingOfTheLastCluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	s := contract.Shard{T: t, Client: cluster.StartProvider(t, "--reimage-on-drain")}
	id := s.In()[0]
	s.Walk(id, contract.Create)
	call := contract.Plain(contract.Configure, id)
	call.Blob = []byte("echo blue >/tmp/secret")
	_, m := s.Do(call)
	require.Equal(t, "blue\n", guestFile(t, cluster, m.GetHost().GetRef(), "/tmp/secret"))
	m = s.Walk(id, contract.Drain, contract.Configure)
	require.Empty(t, guestFile(t, cluster, m.GetHost().GetRef(), "/tmp/secret"))
	require.Len(t, cluster.VMs(), 1)
}
