package doctor

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"drover/internal/doctor"
	"drover/test/contract"
	"drover/test/rig"
)

func TestEtcdsTLSAndCredentialsAreTried(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	served, own := ca.Issue(t), ca.Issue(t)
	members := rig.StartEtcd(t, 1, "https", "--cert-file", served.CertFile, "--key-file", served.KeyFile, "--trusted-ca-file", ca.CertFile, "--bcrypt-cost", "4")
	secure := &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{own.Certificate}}
	admin, err := clientv3.New(clientv3.Config{Endpoints: members.Endpoints, TLS: secure, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer admin.Close()
	must := func(_ any, err error) { require.NoError(t, err) }
	for user, permission := range map[string]clientv3.PermissionType{
		"root": clientv3.PermissionType(clientv3.PermReadWrite), "drover": clientv3.PermissionType(clientv3.PermReadWrite), "reader": clientv3.PermissionType(clientv3.PermRead),
	} {
		must(admin.UserAdd(t.Context(), user, "the-password"))
		must(admin.RoleAdd(t.Context(), user))
		must(admin.UserGrantRole(t.Context(), user, user))
		must(admin.RoleGrantPermission(t.Context(), user, "/drover/", "/drover0", permission))
	}
	must(admin.AuthEnable(t.Context()))

	plain := []string{"--use-fake-backend", "--state", members.URL("drover")}
	trusting := slices.Concat(plain, []string{"--etcd-ca-file", ca.CertFile})
	anonymous := slices.Concat(trusting, []string{"--etcd-cert-file", own.CertFile, "--etcd-key-file", own.KeyFile})
	flags := slices.Concat(anonymous, []string{"--etcd-user", "drover", "--etcd-password-file", rig.WriteFile(t, "password", "the-password\r\n")})
	require.Contains(t, examine(t, plain).has(doctor.Fail, "member "), "--etcd-ca-file")
	require.Contains(t, examine(t, trusting).has(doctor.Fail, "member "), "--etcd-cert-file")
	examine(t, flags, "--etcd-ca-file", rig.NewCA(t).CertFile).fails("x509: certificate signed by unknown authority")
	require.Contains(t, examine(t, anonymous).has(doctor.Fail, "/drover/ cannot be used"), "--etcd-user")
	examine(t, flags, "--etcd-password-file", rig.WriteFile(t, "password", "wrong")).fails("authentication failed")
	require.Contains(t, examine(t, flags, "--etcd-user", "reader").has(doctor.Fail, "permission denied"), "readwrite /drover/")
	v := examine(t, flags).passes()
	v.has(doctor.OK, "/drover/ is empty")
	require.NotContains(t, v.output, "the-password")
}

func TestEtcdsStateAndLeaderAreToldAndLeftAlone(t *testing.T) {
	t.Parallel()
	members := rig.StartEtcd(t, 3, "http")
	flags := []string{"--use-fake-backend", "--state", members.URL("drover")}
	leader := rig.StartProvider(t, flags...)
	s := contract.Shard{T: t, Client: leader}
	s.Walk(s.In()[0], contract.Create)
	standby := rig.StartStandby(t, flags...)

	v := examine(t, flags, "--addr", leader.Addr, "--metrics-addr", leader.MetricsAddr).passes()
	for _, text := range []string{"leads; standbys: 1", "it is the one that leads", "its format is drover provider/1"} {
		v.has(doctor.OK, text)
	}
	examine(t, flags, "--addr", standby.Addr, "--metrics-addr", standby.MetricsAddr).passes().has(doctor.Warn, "it stands by")
	examine(t, flags, "--provider", "renamed", "--state-key-file", rig.WriteFile(t, "key", strings.Repeat("ab", 32))).
		fails("leads with another key", `it holds machines of provider "proxmox"`)

	require.Zero(t, standby.Stop())
	require.Zero(t, leader.Stop())
	client, err := clientv3.New(clientv3.Config{Endpoints: members.Endpoints, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer client.Close()
	before, err := client.Put(t.Context(), "/drover/:data/format", "drover provider/99")
	require.NoError(t, err)
	v = examine(t, flags)
	v.has(doctor.OK, "no provider leads")
	v.fails("run a newer Drover")
	after, err := client.Get(t.Context(), "/drover/")
	require.NoError(t, err)
	require.Equal(t, before.Header.Revision, after.Header.Revision)

	members.Members[0].Kill()
	members.Members[1].Kill()
	v = examine(t, flags)
	v.fails("member " + members.Endpoints[0])
	require.Contains(t, v.has(doctor.Fail, "/drover/ cannot be used"), "quorum")
}
