package secrets

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"drover/api/capacity"
	"drover/internal/pve/sim"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

func (s *search) readProvider(p *rig.Provider) {
	list, err := p.List(s.t.Context(), &capacity.ListFilter{})
	require.NoError(s.t, err)
	s.saw("the list of machines", list)
	_, metrics := p.HTTP("/metrics")
	s.saw("the provider's metrics", metrics)
	path := filepath.Join(s.t.TempDir(), "backup")
	code, output := rig.Drover(s.t, "state", "backup", path, "--addr", p.Addr)
	require.Zero(s.t, code, s.saw("drover state backup", output))
	backup, err := os.ReadFile(path)
	require.NoError(s.t, err)
	s.readBackup(backup)
	s.saw("the provider's log", p.Log())
	s.readFiles(filepath.Dir(p.StatePath))
}

// configure has one machine's hook succeed, and after a drain fail while it prints the secret. It looks while each runs.
func (s *search) configure(p *rig.Provider, look func()) {
	shard := contract.Shard{T: s.t, Client: p}
	id, secret := shard.In()[0], s.marker("blob")
	call := contract.Plain(contract.Configure, id)
	call.Blob = []byte("KEY=" + secret + "\nsleep 1\n")
	_, err := call.Send(p)
	require.Error(s.t, err, s.saw("a refusal", err))
	shard.Walk(id, contract.Create)

	s.saw("an acknowledgement", shard.Begin(call))
	look()
	shard.Await(id, contract.Configured)
	shard.Walk(id, contract.Drain)
	call.Blob = append(call.Blob, "echo \"$KEY is not valid\" >&2; exit 7\n"...)
	s.saw("an acknowledgement", shard.Begin(call))
	require.Contains(s.t, shard.Await(id, contract.Failed).GetLastError(), "is not valid")
	look()
}

func (s *search) refusedStart(cause string, args ...string) {
	p := rig.Start(s.t, rig.ProviderCommand(s.t, append([]string{"--log-level", "debug", "--state", filepath.Join(s.t.TempDir(), "state")}, args...)...))
	p.AwaitLog(cause)
	p.Kill()
	s.saw("a failing provider's log", p.Log())
}

func TestProviderKeepsSecretsOnProxmoxAndEtcd(t *testing.T) {
	t.Parallel()
	s := newSearch(t)
	cluster := rig.StartSim(t, sim.Config{})
	s.plant(cluster.Token().Secret)
	members, password := rig.StartEtcd(t, 1, "http", "--bcrypt-cost", "4"), s.marker("etcdPassword")
	admin, err := clientv3.New(clientv3.Config{Endpoints: members.Endpoints, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer admin.Close()
	must := func(_ any, err error) { require.NoError(t, err) }
	must(admin.UserAdd(t.Context(), "root", password))
	must(admin.RoleAdd(t.Context(), "root"))
	must(admin.UserGrantRole(t.Context(), "root", "root"))
	must(admin.AuthEnable(t.Context()))
	key := rig.WriteFile(t, "key", s.plant("5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2"))
	onEtcd := func(password string) []string {
		return []string{"--state", members.URL("drover"), "--state-key-file", key, "--etcd-user", "root", "--etcd-password-file", rig.WriteFile(t, "password", password)}
	}

	wrong := s.marker("wrong")
	with := func(more ...string) []string { return slices.Concat(cluster.Flags, more) }
	s.refusedStart("authentication failed", with(onEtcd(wrong)...)...)
	s.refusedStart("401", with("--proxmox-token-file", rig.WriteFile(t, "token", wrong))...)
	s.refusedStart("secret alone", with("--proxmox-token-file", rig.WriteFile(t, "token", wrong+" "+wrong))...)
	s.refusedStart("hexadecimal", with("--state-key-file", rig.WriteFile(t, "key", wrong))...)

	p := cluster.StartProvider(t, append(onEtcd(password), "--log-level", "debug")...)
	s.configure(p, func() {
		s.readProvider(p)
		s.saw("the VMs in Proxmox", cluster.VMs())
	})
}

func TestProviderAndAgentKeepSecretsBetweenThem(t *testing.T) {
	t.Parallel()
	s := newSearch(t)
	f := rig.StartFleet(t, "logger: {level: debug}\ncapacity: {memory_mib: 65536}")
	f.AddImage("tiny", testenv.TinyGuest(t))
	h := f.Hosts["a"]
	s.plant(h.Token())
	p := f.StartProvider("{vcpu: 1, memory_mib: 256}", 1, "--log-level", "debug", "--ready-command", "true", "--drain-command", "true", "--reconcile-interval", "200ms")
	s.configure(p, func() {
		s.readProvider(p)
		s.readHost(h)
	})
	wrong := rig.WriteFile(t, "token", s.marker("wrong"))
	hosts, err := os.ReadFile(f.File())
	require.NoError(t, err)
	s.refusedStart("send the token", "--hosts", rig.WriteFile(t, "hosts.yaml", strings.Replace(string(hosts), h.Path("data", "token"), wrong, 1)))
	s.readHost(h)
}
