package doctor

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/doctor"
	"drover/internal/pve/sim"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

func asAdmin(t *testing.T, cluster rig.Sim) []string {
	return append(cluster.Flags, "--proxmox-token-id", cluster.AdminToken().ID, "--proxmox-token-file", rig.WriteFile(t, "token", cluster.AdminToken().Secret))
}

func TestSoundClusterPassesAndIsOnlyRead(t *testing.T) {
	onEachVersion(t, func(t *testing.T, version int) {
		cluster, dir := rig.StartSim(t, sim.Config{Version: version}), t.TempDir()
		v := examine(t, cluster.Flags, "--state", dir+"/new/state.db").passes()
		v.has(doctor.OK, "9000 is on pve1, and its clones are linked")
		require.NotContains(t, v.output, cluster.Token().Secret)
		require.NoDirExists(t, dir+"/new")
		requests := cluster.Requests(sim.Match{})
		require.NotEmpty(t, requests)
		for _, request := range requests {
			require.Equal(t, http.MethodGet, request.Method, request.Path)
		}
	})
}

func TestTrustAndTokenFaultsAreNamed(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	for want, flags := range map[string][]string{
		"read --proxmox-ca-file":                        {"--proxmox-ca-file", t.TempDir() + "/missing"},
		"TLS verification material is required":         {"--proxmox-ca-file", ""},
		"x509: certificate signed by unknown authority": {"--proxmox-ca-file", rig.NewCA(t).CertFile},
		"server certificate fingerprint does not match": {"--proxmox-tls-fingerprint", strings.Repeat("ab", 32)},
		"401":                    {"--proxmox-token-file", rig.WriteFile(t, "token", "not-the-secret")},
		"--proxmox-token-id":     {"--proxmox-token-id", ""},
		"--proxmox-token-secret": {"--proxmox-token-file", ""},
		"requires --nodes":       {"--nodes", ""},
	} {
		examine(t, cluster.Flags, flags...).fails(want)
	}

	ca, misnamed := rig.NewCA(t), httptest.NewUnstartedServer(http.NotFoundHandler())
	misnamed.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t).Certificate}}
	misnamed.StartTLS()
	defer misnamed.Close()
	examine(t, cluster.Flags, "--proxmox-ca-file", ca.CertFile, "--proxmox-api-url", strings.Replace(misnamed.URL, "127.0.0.1", "localhost", 1)).
		fails("wanted to match localhost")

	unbound, err := cluster.NewToken("unbound")
	require.NoError(t, err)
	flags := slices.Concat(cluster.Flags, []string{"--proxmox-token-id", unbound.ID, "--proxmox-token-file", rig.WriteFile(t, "token", unbound.Secret)})
	v := examine(t, flags, "--deep")
	v.has(doctor.Warn, "skipped")
	onNode(t, cluster, v.has(doctor.Fail, "lacks VM.Allocate on /pool/drover"))
	require.NotContains(t, examine(t, flags).output, "lacks VM.")
}

func TestOneRunNamesEveryFaultOfACluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{NodeCPUs: 8, NodeMemoryMiB: 16384, Templates: []sim.Template{
		{VMID: 9000, Config: map[string]string{"agent": ""}}, {VMID: 9001, Storage: sim.LocalStorage},
	}})
	require.NoError(t, cluster.SetNodeDown("pve3", true))
	flags := append(asAdmin(t, cluster), "--nodes", "pve1,pve2,pve3,pve9",
		"--instance-types", rig.WriteFile(t, "types.yaml", `
big: {vcpu: 16, memory_mib: 8192}
lost: {vcpu: 1, memory_mib: 512, template_vmid: 9999}
local: {vcpu: 1, memory_mib: 512, template_vmid: 9001}`),
		"--offerings", rig.WriteFile(t, "offerings.yaml", `
- {instance_type: big, zone: pve1, count: 3}
- {instance_type: lost, zone: pve2, count: 1}
- {instance_type: local, zone: pve2, count: 1}
- {instance_type: big, zone: pve3, count: 1}
- {instance_type: big, zone: pve9, count: 1}`))

	v := examine(t, flags, "--proxmox-pool", "nowhere", "--proxmox-vmid-range", "500-502", "--tls-cert", "alone.pem")
	v.fails("both --tls-cert and --tls-key", "an API URL cannot be used", "node pve3 is offline", `node "pve9" is not in the cluster`,
		`pool "nowhere" does not exist`, "locate template VMID 9999", "node pve2 cannot reach", "big has 16 vCPUs",
		"takes 24576 MiB of memory, and it has 16384", "has room for 3 VMs, and the quota is 7")
	require.Contains(t, v.has(doctor.Warn, "has the agent turned off"), "qm set 9000 --agent 1")
	examine(t, flags, "--proxmox-storage", "nas").fails("nas does not exist")
	examine(t, flags, "--proxmox-storage", "local").fails("does not hold VM images")
}

func TestDeepLeavesNothingWhateverHappens(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, rig.Sim){
		"sound": func(t *testing.T, cluster rig.Sim) {
			v := examine(t, cluster.Flags, "--deep").passes()
			v.has(doctor.OK, "it has kubectl")
			v.has(doctor.OK, "is gone")
		},
		"no hook": func(t *testing.T, cluster rig.Sim) {
			examine(t, cluster.Flags, "--deep", "--bootstrap-exec", "/opt/join").fails("it has no /opt/join")
		},
		"exec forbidden": func(t *testing.T, cluster rig.Sim) {
			require.NoError(t, cluster.SetAgent(0, sim.Agent{ExecDisabled: true}))
			require.Contains(t, examine(t, cluster.Flags, "--deep").has(doctor.Fail, "has been disabled"), "guest-exec")
		},
		"no guest agent": func(t *testing.T, cluster rig.Sim) {
			require.NoError(t, cluster.SetAgent(0, sim.Agent{Silent: true}))
			require.Contains(t, examine(t, cluster.Flags, "--deep", "--create-timeout", "5s").has(doctor.Fail, "wait for guest agent"), "qemu-guest-agent")
		},
		"clone fails": func(t *testing.T, cluster rig.Sim) {
			cluster.InjectTask(sim.TaskFault{Type: "qmclone", Error: "no space left on device"})
			examine(t, cluster.Flags, "--deep").fails("no space left on device")
		},
		"interrupted": func(t *testing.T, cluster rig.Sim) {
			require.NoError(t, cluster.SetAgent(0, sim.Agent{Silent: true}))
			p := rig.Start(t, exec.Command(testenv.Binary(t, "drover"), doctorArgs(t, cluster.Flags, "--deep")...))
			rig.Eventually(t, "the VM", func() (bool, string) { vms := cluster.VMs(); return len(vms) == 1 && vms[0].Running, p.Log() })

			neighbour := cluster.StartProvider(t)
			s := contract.Shard{T: t, Client: neighbour}
			require.Equal(t, s.In(), s.In(contract.Speculative))
			require.NotContains(t, neighbour.Log(), doctor.ThrowawayPrefix)
			examine(t, cluster.Flags).has(doctor.Warn, "is a throwaway")

			p.Signal(syscall.SIGINT)
			parse(t, p.Wait(), p.Log()).fails("interrupted")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartSim(t, sim.Config{})
			test(t, cluster)
			require.NotEmpty(t, cluster.Requests(sim.Match{Path: "/clone"}))
			require.Empty(t, cluster.VMs())
			require.Empty(t, cluster.Volumes())
		})
	}
}
