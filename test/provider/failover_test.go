package provider

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/internal/pve/sim"
	"drover/internal/store/etcd"
	"drover/internal/store/storetest"
	"drover/test/contract"
	"drover/test/rig"
)

func keyFile(t *testing.T, digit string) string {
	return rig.WriteFile(t, "key", strings.Repeat(digit, 64)+"\n")
}

func ready(p *rig.Provider) bool {
	code, _ := p.HTTP("/readyz")
	return code == http.StatusOK
}

// active waits until exactly one of the providers is ready and answers.
func active(t *testing.T, providers ...*rig.Provider) (leader *rig.Provider) {
	rig.Eventually(t, "one provider to be ready", func() (bool, string) {
		leaders := slices.DeleteFunc(slices.Clone(providers), func(p *rig.Provider) bool { return !ready(p) })
		if len(leaders) == 1 {
			leader = leaders[0]
		}
		return leader != nil, "none, or several"
	})
	return leader
}

func TestEtcdKeepsTheStoreAndWireContracts(t *testing.T) {
	t.Parallel()
	members := rig.StartEtcd(t, 1, "http")
	cluster, err := etcd.New(etcd.Config{URL: members.URL("drover/nested")})
	require.NoError(t, err)
	term, err := cluster.Lead(t.Context(), "", nil)
	require.NoError(t, err)
	storetest.Run(t, term)
	require.NoError(t, term.Close())
	require.ErrorIs(t, term.Commit(storetest.Put("late", "x")), etcd.ErrDeposed)

	contract.Run(t, rig.StartProvider(t, "--use-fake-backend", "--state", members.URL("drover")), 100)
}

func TestStandbyFinishesWhatADeadOrPausedLeaderBegan(t *testing.T) {
	t.Parallel()
	members, cluster := rig.StartEtcd(t, 3, "http"), rig.StartSim(t, sim.Config{})
	flags := slices.Concat(cluster.Flags, []string{"--state", members.URL("drover"), "--state-key-file", keyFile(t, "a")})
	first := rig.StartProvider(t, flags...)
	second, third := rig.StartStandby(t, flags...), rig.StartStandby(t, flags...)
	code, output := rig.Drover(t, slices.Concat([]string{"provider", "--addr=127.0.0.1:0", "--metrics-addr="}, flags, []string{"--state-key-file", keyFile(t, "b")})...)
	require.Equal(t, 1, code)
	require.Contains(t, output, "differs from the active provider's")

	s := contract.Shard{T: t, Client: first}
	ids := s.In()
	_, err := contract.Plain(contract.Create, ids[0]).Send(second)
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.False(t, ready(second))

	// The leader and a member of etcd die together, before the guest has been given its blob.
	ref := s.Walk(ids[0], contract.Create).GetHost().GetRef()
	require.NoError(t, cluster.SetAgent(0, sim.Agent{Silent: true}))
	configure := contract.Fenced(contract.Configure, ids[0], contract.Token{Shard: "s", Epoch: 1, Sequence: 1})
	configure.Blob, configure.Metadata = []byte("echo ran >>/tmp/runs"), map[string]string{"k": "v"}
	operation := s.Begin(configure).GetOperationId()
	first.Kill()
	members.Members[0].Kill()
	cluster.Heal()
	leader := active(t, second, third)
	s.Client = leader
	require.Equal(t, configure.Metadata, s.Await(ids[0], contract.Configured).GetShardMetadata())
	require.Equal(t, "ran\n", guestFile(t, cluster, ref, "/tmp/runs"))
	require.Equal(t, operation, s.Begin(contract.Plain(contract.Configure, ids[0])).GetOperationId())
	_, err = configure.Send(leader)
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
	members.Revive(0)

	// This leader is paused with a clone under way, and wakes when the machine has come and gone.
	resume := cluster.PauseClones(sim.CloneCopied)
	s.Begin(contract.Plain(contract.Create, ids[1]))
	rig.Eventually(t, "the clone", func() (bool, string) { return len(cluster.PausedClones()) == 1, "none" })
	leader.Signal(syscall.SIGSTOP)
	resume()
	successor := active(t, slices.DeleteFunc([]*rig.Provider{second, third}, func(p *rig.Provider) bool { return p == leader })...)
	s.Client = successor
	s.Await(ids[1], contract.Idle)
	s.Walk(ids[1], contract.Delete)
	cluster.ResetRequests()
	leader.Signal(syscall.SIGCONT)
	_, err = contract.Plain(contract.Create, ids[2]).Send(leader)
	require.Equal(t, codes.Unavailable, status.Code(err))
	leader.AwaitLog(`(?s)not the active provider.*standing by`)
	require.Empty(t, cluster.Requests(sim.Match{Where: func(r sim.Request) bool { return r.Method != http.MethodGet }}))

	// An orderly stop hands back, with a silent member in the way.
	defer members.Freeze(1)()
	require.Zero(t, successor.Stop())
	s.Client = active(t, leader)
	require.Equal(t, ids[1:], s.In(contract.Speculative))
	require.Len(t, cluster.VMs(), 1)
}

func TestNobodyLeadsWithoutAQuorum(t *testing.T) {
	t.Parallel()
	members := rig.StartEtcd(t, 3, "http")
	p := rig.StartProvider(t, "--use-fake-backend", "--state", members.URL("drover"))
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	s.Walk(ids[0], contract.Create)
	thawOne, thawTwo := members.Freeze(0), members.Freeze(1)
	_, err := contract.Plain(contract.Create, ids[1]).Send(p)
	require.Equal(t, codes.Unavailable, status.Code(err))
	rig.Eventually(t, "the leader to step down", func() (bool, string) { return !ready(p), "ready" })
	thawOne()
	thawTwo()
	active(t, p)
	require.Equal(t, contract.Idle, s.Get(ids[0]).GetState())
	s.Walk(ids[1], contract.Create)
}

func TestStateMovesToEtcdWithTLSAndAPasswordAndBack(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	served := ca.Issue(t)
	members := rig.StartEtcd(t, 1, "https", "--cert-file", served.CertFile, "--key-file", served.KeyFile, "--bcrypt-cost", "4")
	admin, err := clientv3.New(clientv3.Config{Endpoints: members.Endpoints, TLS: &tls.Config{RootCAs: ca.Pool()}, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer admin.Close()
	must := func(_ any, err error) { require.NoError(t, err) }
	for _, user := range []string{"root", "drover"} {
		must(admin.UserAdd(t.Context(), user, user+"-password"))
		must(admin.RoleAdd(t.Context(), user))
		must(admin.UserGrantRole(t.Context(), user, user))
	}
	must(admin.RoleGrantPermission(t.Context(), "drover", "/drover/", "/drover0", clientv3.PermissionType(clientv3.PermReadWrite)))
	must(admin.AuthEnable(t.Context()))
	access := func(password string) []string {
		return []string{"--etcd-ca-file", ca.CertFile, "--etcd-user", "drover", "--etcd-password-file", rig.WriteFile(t, "password", password+"\r\n")}
	}
	password := "drover-password"
	move := func(from, to string) (int, string) {
		return rig.Drover(t, append([]string{"state", "copy", from, to}, access(password)...)...)
	}

	p := rig.StartProvider(t, "--use-fake-backend")
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	s.Walk(ids[0], contract.Create, contract.Configure)
	_, output := move(p.StatePath, members.URL("drover"))
	require.Contains(t, output, "locked by another process")
	require.Zero(t, p.Stop())
	code, output := move(p.StatePath, members.URL("drover"))
	require.Zero(t, code, output)

	refused := rig.Start(t, rig.ProviderCommand(t, append(access("wrong"), "--use-fake-backend", "--state", members.URL("drover"))...))
	require.Equal(t, 1, refused.Wait())
	require.Contains(t, refused.Log(), "authentication failed")
	flags := access("drover-password")
	p.Restart(append(flags, "--state", members.URL("drover"))...)

	// A new password costs a new election, and no restart.
	root, err := clientv3.New(clientv3.Config{Endpoints: members.Endpoints, TLS: &tls.Config{RootCAs: ca.Pool()}, Logger: zap.NewNop(), Username: "root", Password: "root-password"})
	require.NoError(t, err)
	defer root.Close()
	password = "renewed"
	require.NoError(t, os.WriteFile(flags[len(flags)-1], []byte(password), 0o600))
	must(root.UserChangePassword(t.Context(), "drover", password))
	p.AwaitLog(`(?s)stand for election again.*serving CapacityProvider`)
	s.Walk(ids[1], contract.Create, contract.Configure)
	back := filepath.Join(t.TempDir(), "back.db")
	_, output = move(members.URL("drover"), back)
	require.Contains(t, output, "stop them all first")
	require.Zero(t, p.Stop())
	code, output = move(members.URL("drover"), back)
	require.Zero(t, code, output)
	p.Restart("--state", back)
	require.Equal(t, ids[:2], s.In(contract.Configured))
}
