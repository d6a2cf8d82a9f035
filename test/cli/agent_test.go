package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

func shellOn(t *testing.T, h *rig.Host) shell {
	return shell{t: t, namespace: h.Namespace, variables: []string{"DROVER_AGENT=" + h.URL, "DROVER_AGENT_TOKEN_FILE=" + h.Path("data", "token")}}
}

const topology = `
port_forwards: [{name: ssh, vm: web, host_port: 2222, port: 22}]
vms:
  - name: web
    memory: 32
    interfaces: [{subnet: sn-web, security_groups: [back]}]
    storage: [{dev: vda, size_gib: 1}]
    metadata: {user_data: "#cloud-config"}
security_groups:
  - {name: back, vpc: vp-shop, ingress: [{protocol: tcp, ports: 5432, group: front}], egress: []}
  - {name: front, vpc: vp-shop}
subnets: [{name: sn-web, vpc: vp-shop, cidr: 10.20.1.0/24}]
vpcs: [{name: vp-shop, cidr: 10.20.0.0/16, dns: true}]
`

func TestApply(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "qemu-system-x86_64", "qemu-img")
	h := rig.StartHost(t, "")
	sh := shellOn(t, h)
	edited := func(oldAndNew ...string) string {
		return rig.WriteFile(t, "topology.yaml", strings.NewReplacer(oldAndNew...).Replace(topology))
	}

	require.Regexp(t, `topology.yaml:5:5: unknown key "memroy"; did you mean "memory"`, sh.run(2, "apply -f", edited("memory", "memroy")).stderr)
	require.Equal(t, 6, strings.Count(sh.run(0, "apply --dry-run -f", edited()).stdout, "create "))
	require.Equal(t, "[]\n", sh.run(0, "vpc list -o json").stdout)
	sh.run(0, "apply -f", edited())
	require.Equal(t, 6, strings.Count(sh.run(0, "apply -f", edited()).stdout, "unchanged "))
	require.Empty(t, rig.Await(h, h.SecurityGroups(), "back", host.Running).Egress)
	before := rig.Await(h, h.VMs(), "web", host.Running)

	require.Contains(t, sh.run(4, "apply -f", edited("memory: 32", "memory: 64", "dns: true", "dns: false")).stdout, "memory: 32 -> 64 (cannot")
	require.True(t, rig.Await(h, h.VPCs(), "vp-shop", host.Running).DNS, "a conflict changes nothing")

	changed := edited("dns: true", "dns: false", "[back]", "[]", "ports: 5432, ", "")
	require.Equal(t, 3, strings.Count(sh.run(0, "apply -f", changed).stdout, "update "))
	require.Equal(t, 6, strings.Count(sh.run(0, "apply -f", changed).stdout, "unchanged "))
	require.Equal(t, before.ID, rig.Await(h, h.VMs(), "web", host.Running).ID)

	sh.run(0, "security-group create lan --vpc vp-shop --ingress udp:53@10.0.0.0/8")
	require.Contains(t, sh.run(0, "security-group list").stdout, "udp:53@10.0.0.0/8")
	require.Contains(t, sh.run(0, "port-forward list").stdout, "*:2222")
	require.Equal(t, "web\n:4\n", sh.run(0, "__complete vm stop", "").stdout)
	sh.run(4, "vpc delete vp-shop --yes")
	sh.run(8, "vm stop web --force")
	require.Equal(t, "vm web is stopped\n", sh.run(0, "vm stop web --force --yes").stdout)
	require.Equal(t, "vm web is running\n", sh.run(0, "vm start web").stdout)
	sh.run(8, "vm delete web")
	require.Equal(t, "vm web is deleted\n", sh.run(0, "vm delete web --force --yes").stdout)
	sh.run(3, "vm get web")

	sh.run(6, "vm list --agent-token-file", rig.WriteFile(t, "token", "wrong"))
	hosts := fmt.Sprintf("agents: [{zone: a, url: %q, token_file: %q}]\nimages: {node: {source: /node.qcow2}}", h.URL, h.Path("data", "token"))
	require.Contains(t, shell{t: t, namespace: h.Namespace}.run(0, "vpc list --hosts", rig.WriteFile(t, "hosts.yaml", hosts)).stdout, "vp-shop")
	h.Kill()
	sh.run(5, "vm list")
}

func TestWorkInAGuest(t *testing.T) {
	t.Parallel()
	tiny := testenv.TinyGuest(t)
	h := rig.StartHost(t, "")
	sh := shellOn(t, h)
	sh.run(0, "vpc create vp-shop --cidr 10.20.0.0/16")
	sh.run(0, "subnet create sn-web --vpc vp-shop --cidr 10.20.1.0/24")
	source := h.CopyDisk(tiny, "tiny")
	require.Contains(t, sh.run(1, "image create bad --source", source, "--sha256", strings.Repeat("0", 64)).stderr, "image bad failed: ")
	sh.run(0, "image create tiny --source", source)
	sh.run(0, "vm create web --subnet sn-web --image tiny --memory 256")
	h.InGuest("web", `printf '\033]0;title\007marker\n' >/dev/ttyS0`)

	sh.stdin = "hello"
	require.Equal(t, output{"hello", "oops\n"}, sh.run(42, "vm exec -i web -- sh -c", "cat; echo oops >&2; exit 42"))
	sh.run(255, "vm exec missing -- true")
	require.Contains(t, sh.run(0, "vm logs web").stdout, "\x1b]0;title")
	require.Contains(t, sh.atTerminal(0, "vm logs web"), `\x1b]0;title\amarker`)
	// The guest's terminal echoes what it is sent.
	sh.atTerminal(0, "vm console web", "Ctrl-] detaches", "echo $((6*7))x\r", "42x", "\x1d")
}
