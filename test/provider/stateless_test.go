package provider

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"drover/api/capacity"
	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

// statelessFleet is what BigFleet's provider leaves when it has no state file: a node, a VM that was never configured,
// one whose bootstrap has been delivered, and one that is stopped.
func statelessFleet(t *testing.T) rig.Sim {
	cluster := rig.StartSim(t, sim.Config{})
	for index := range 4 {
		addBigFleetVM(t, cluster, 200+index, labMachine(index))
	}
	// A scripted guest begins as a node.
	guestRuns(t, cluster, 201, "rm /etc/kubernetes/kubelet.conf")
	guestRuns(t, cluster, 202, "rm /etc/kubernetes/kubelet.conf && echo am9pbg== >/run/bigfleet-bootstrap")
	require.NoError(t, cluster.SetRunning(203, false))
	return cluster
}

func guestRuns(t *testing.T, cluster rig.Sim, vmid int, script string) {
	pid, err := cluster.Guest(vmid).Exec(t.Context(), []string{"/bin/sh", "-c", script}, nil)
	require.NoError(t, err)
	rig.Eventually(t, script, func() (bool, string) {
		status, err := cluster.Guest(vmid).ExecStatus(t.Context(), pid)
		require.NoError(t, err)
		require.Zero(t, status.ExitCode, string(status.Stderr))
		return status.Exited, "running"
	})
}

func TestWithNoStateOnlyAProvablyUnusedVMOfBigFleetsIsIdle(t *testing.T) {
	t.Parallel()
	cluster := statelessFleet(t)
	s := contract.Shard{T: t, Client: cluster.StartProvider(t, "--provider", "lab")}
	require.Equal(t, []string{labMachine(1)}, s.In(contract.Idle))
	require.Equal(t, []string{labMachine(0), labMachine(2), labMachine(3)}, s.In(contract.Failed))
	require.Empty(t, cluster.Requests(sim.Match{Method: http.MethodPost, Path: "/status/"}))
	s.Walk(labMachine(1), contract.Delete)
	require.Len(t, cluster.VMs(), 3)
}

// bigFleetsProvider has the contract's List, and none of Drover's operator calls.
type bigFleetsProvider struct {
	capacity.UnimplementedCapacityProviderServer
	machines []*capacity.Machine
}

func (p bigFleetsProvider) List(context.Context, *capacity.ListFilter) (*capacity.MachineList, error) {
	return &capacity.MachineList{Machines: p.machines}, nil
}

func backUpBigFleets(t *testing.T, backup string, machines ...*capacity.Machine) (code int, output string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	defer server.Stop()
	capacity.RegisterCapacityProviderServer(server, bigFleetsProvider{machines: machines})
	go func() { _ = server.Serve(listener) }() // a failure shows in the backup
	return rig.Drover(t, "state", "backup", backup, "--addr", listener.Addr().String())
}

func TestBackupOfBigFleetsRunningProviderKeepsItsNodes(t *testing.T) {
	t.Parallel()
	cluster := statelessFleet(t)
	node := &capacity.Machine{
		Id: labMachine(0), State: contract.Configured, Host: &capacity.HostRef{Provider: "lab", Ref: "pve1/200"},
		InstanceType: "pve.large", Zone: "pve1", Cluster: "blue", ShardMetadata: map[string]string{"team": "maps"},
		Allocatable: &capacity.Resources{Resources: map[string]string{"cpu": "8", "memory": "16Gi"}},
	}
	backup, state := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "state.db")
	code, output := backUpBigFleets(t, backup, node, &capacity.Machine{Id: labMachine(1), State: contract.Configuring})
	require.Equal(t, 1, code)
	require.Contains(t, output, "stop BigFleet's shards")
	require.NoFileExists(t, backup)

	code, output = backUpBigFleets(t, backup, node,
		&capacity.Machine{Id: labMachine(1), State: contract.Idle}, &capacity.Machine{Id: labMachine(2), State: contract.Idle})
	require.Zero(t, code, output)
	code, output = rig.Drover(t, "state", "restore", backup, state)
	require.Zero(t, code, output)
	s := contract.Shard{T: t, Client: cluster.StartProvider(t, "--provider", "lab", "--state", state)}
	require.Equal(t, []string{labMachine(0)}, s.In(contract.Configured))
	require.Equal(t, node.GetShardMetadata(), s.Get(labMachine(0)).GetShardMetadata())
	require.Equal(t, []string{labMachine(1)}, s.In(contract.Idle), "the old provider's word for IDLE is not taken")
	require.NotEmpty(t, s.Begin(contract.Plain(contract.Configure, labMachine(0))).GetOperationId())
	s.Walk(labMachine(0), contract.Drain, contract.Delete)
	require.Len(t, cluster.VMs(), 3)
}
