package provider

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func requireFenced(t *testing.T, p *rig.Provider, id string, token contract.Token) {
	_, err := contract.Fenced(contract.Drain, id, token).Send(p)
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
}

func labMachine(index int) string { return fmt.Sprintf("lab/OnDemand/pve.large/pve1/%03d", index) }

func addBigFleetVM(t *testing.T, cluster rig.Sim, vmid int, machine string) {
	require.NoError(t, cluster.AddVM(sim.VM{VMID: vmid, Pool: cluster.Pool(), Running: true, Config: map[string]string{
		"agent": "1", "tags": "bigfleet", "description": "BigFleet managed VM. machine_id=" + machine + " operation_id=op-1",
	}}))
}

func TestTakeoverOfBigFleetsOwnProvider(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	id := labMachine
	const retired = "lab/OnDemand/retired/pve1/000"
	for vmid, machine := range map[int]string{200: id(0), 201: id(1), 202: id(2), 203: id(3), 204: id(4), 205: id(5), 207: retired} {
		addBigFleetVM(t, cluster, vmid, machine)
	}
	original := readFile(t, "testdata/bigfleet-state.json")
	path := rig.WriteFile(t, "state.json", original)
	p := cluster.StartProvider(t, "--provider", "lab", "--state", path)
	s := contract.Shard{T: t, Client: p}
	s.Await(id(3), contract.Idle)
	s.Await(id(4), contract.Speculative)
	p.Restart("--failed-retention", "1ms")

	require.Equal(t, original, readFile(t, onlyFile(t, path+".bigfleet-*.json")))
	serving := s.Await(id(0), contract.Configured)
	require.Equal(t, "pve1/200", serving.GetHost().GetRef())
	require.Equal(t, map[string]string{"team": "maps"}, serving.GetShardMetadata())
	require.Equal(t, "op-10", s.Begin(contract.Plain(contract.Configure, id(0))).GetOperationId())
	requireFenced(t, p, id(0), contract.Token{Shard: "s1", Epoch: 3, Sequence: 18})
	requireFenced(t, p, "never/existed", contract.Token{Shard: "s1", Epoch: 3, Sequence: 19})
	require.Contains(t, s.Get(id(2)).GetLastError(), "outcome is unknown")
	require.Equal(t, map[string]string{"rack": "7"}, s.Get(retired).GetLabels())
	listed, _ := s.List(&capacity.ListFilter{SinceRevision: []byte("5")})
	require.Contains(t, listed, id(0))

	p.AwaitLog(`msg="slot healed" machine=` + id(5))
	s.Walk(id(1), contract.Configure)
	s.Begin(contract.Plain(contract.Delete, retired))
	rig.Eventually(t, "the unwanted VMs to go", func() (bool, string) { return len(cluster.VMs()) == 4, fmt.Sprint(cluster.VMs()) })
	require.Empty(t, cluster.Requests(sim.Match{Path: "/status/start"}))
	require.Len(t, cluster.Requests(sim.Match{Path: "/status/stop"}), 3)
}

func onlyFile(t *testing.T, pattern string) string {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.Len(t, paths, 1)
	return paths[0]
}

func TestDamagedStateOfBigFleetsProviderIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	whole := readFile(t, "testdata/bigfleet-state.json")
	for want, content := range map[string]string{
		"unexpected end":           whole[:len(whole)/2],
		`state "Asleep" is unknow`: strings.Replace(whole, `"Idle"`, `"Asleep"`, 1),
		"but not a state file":     `{"pve.small": {}}`,
	} {
		path := rig.WriteFile(t, "state.json", content)
		p := rig.Start(t, rig.ProviderCommand(t, "--use-fake-backend", "--state", path))
		require.Equal(t, 1, p.Wait())
		require.Contains(t, p.Log(), want)
		require.Equal(t, content, readFile(t, onlyFile(t, path+"*")))
	}
}

func TestRestoredBackupYieldsToWhatTheVMsSay(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t)
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	kept := contract.Plain(contract.Configure, ids[0])
	kept.Metadata = map[string]string{"k": "v"}
	s.Walk(ids[0], contract.Create)
	s.Do(kept)
	s.Walk(ids[1], contract.Create)
	s.Walk(ids[2], contract.Create, contract.Configure)
	backup, restored := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "restored.db")
	code, output := rig.Drover(t, "state", "backup", backup, "--addr", p.Addr)
	require.Zero(t, code, output)
	_, output = rig.Drover(t, "state", "backup", p.StatePath, "--addr", p.Addr)
	require.Contains(t, output, "is not a backup, and would be replaced")

	s.Walk(ids[1], contract.Configure)
	s.Walk(ids[2], contract.Drain)
	s.Walk(ids[3], contract.Create)
	code, output = rig.Drover(t, "state", "restore", backup, restored)
	require.Zero(t, code, output)
	_, output = rig.Drover(t, "state", "restore", backup, restored)
	require.Contains(t, output, "already holds state")
	p.Restart("--state", restored)

	require.Equal(t, kept.Metadata, s.Get(ids[0]).GetShardMetadata())
	s.Await(ids[1], contract.Configured)
	require.Equal(t, ids[2:4], s.In(contract.Idle))
	require.Len(t, cluster.VMs(), 4)
}

// The samples were written by the first release of each format, and are never regenerated.
func TestStoredFormatsOpen(t *testing.T) {
	t.Parallel()
	packed, err := os.Open("testdata/state-format-1.db.gz")
	require.NoError(t, err)
	defer packed.Close()
	unpacker, err := gzip.NewReader(packed)
	require.NoError(t, err)
	database, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	restored := filepath.Join(t.TempDir(), "restored.db")
	code, output := rig.Drover(t, "state", "restore", "testdata/backup-format-1.gz", restored)
	require.Zero(t, code, output)

	for _, state := range []string{rig.WriteFile(t, "state.db", string(database)), restored} {
		p := rig.StartProvider(t, "--use-fake-backend", "--provider", "lab", "--state", state, "--failed-retention", "0")
		s := contract.Shard{T: t, Client: p}
		const prefix = "lab/OnDemand/pve.large/pve1/"
		require.Equal(t, map[string]string{"team": "maps"}, s.Await(prefix+"000", contract.Configured).GetShardMetadata())
		require.Contains(t, s.Await(prefix+"002", contract.Failed).GetLastError(), "outcome is unknown")
		requireFenced(t, p, prefix+"000", contract.Token{Shard: "s1", Epoch: 3, Sequence: 18})
		history, err := operator.NewOperatorClient(p.Conn).History(t.Context(), &operator.HistoryRequest{MachineId: prefix + "003"})
		require.NoError(t, err)
		require.Equal(t, "Drain", history.GetEvents()[0].GetSteps()[1].GetName())
	}
}
