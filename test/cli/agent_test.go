package cli

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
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
	plan := sh.run(0, "apply -f", edited("#cloud-config", "#!/bin/sh", "vpc: vp-shop, cidr", "iface_type: other, vpc: vp-shop, cidr")).stdout
	require.Regexp(t, `(?s)unverified +subnet sn-web\n +iface_type: .*unverified +vm web\n +metadata: .*is applied, except`, plan)
	require.Equal(t, 4, strings.Count(plan, "unchanged "))
	require.Empty(t, rig.Await(h, h.SecurityGroups(), "back", host.Running).Egress)
	before := rig.Await(h, h.VMs(), "web", host.Running)

	require.Contains(t, sh.run(4, "apply -f", edited("memory: 32", "memory: 64", "dns: true", "dns: false")).stdout, "memory: 32 -> 64 (cannot")
	require.True(t, rig.Await(h, h.VPCs(), "vp-shop", host.Running).DNS, "a conflict changes nothing")

	changed := edited("dns: true", "dns: false, peers: [192.0.2.9, 192.0.2.8]", `metadata: {user_data: "#cloud-config"}`, "", "[back]", "[]", "ports: 5432, ", "")
	require.Equal(t, 3, strings.Count(sh.run(0, "apply -f", changed).stdout, "update "))
	require.Equal(t, 6, strings.Count(sh.run(0, "apply -f", changed).stdout, "unchanged "))
	require.Equal(t, before.ID, rig.Await(h, h.VMs(), "web", host.Running).ID)

	sh.run(0, "security-group create lan --vpc vp-shop --ingress udp:53@10.0.0.0/8")
	require.Contains(t, sh.run(0, "security-group list").stdout, "udp:53@10.0.0.0/8")
	require.Contains(t, sh.run(0, "port-forward list").stdout, "*:2222")
	require.Equal(t, "web\n:4\n", sh.run(0, "__complete vm stop", "").stdout)
	require.Equal(t, "sn-web\n:4\n", sh.run(0, "__complete vm create new --subnet", "").stdout)
	sh.run(0, "floating-ip create www --vm web --ip 192.0.2.40")
	require.Regexp(t, `www +running +web +192.0.2.40 +`+before.Interfaces[0].IP, sh.run(0, "floating-ip list").stdout)
	sh.run(4, "floating-ip create again --vm web --ip 192.0.2.41")
	require.Equal(t, "floating-ip www is deleted\n", sh.run(0, "floating-ip delete www --yes").stdout)
	qemu := h.ChildrenLike("qemu-system")
	require.Equal(t, "vm web is running\n", sh.run(0, "vm reboot web --force --yes").stdout)
	require.NotEqual(t, qemu, h.ChildrenLike("qemu-system"))
	require.Contains(t, sh.atTerminal(130, "vm delete web", "[y/N]", "\x03"), "\r\ndrover: nothing was changed")
	sh.run(4, "vpc delete vp-shop --yes")
	sh.run(8, "vm stop web --force")
	require.Equal(t, "vm web is stopped\n", sh.run(0, "vm stop web --force --yes").stdout)
	sh.run(4, "vm reboot web")
	require.Contains(t, sh.run(0, "apply -f", changed).stdout, "vm web: stopped")
	require.Equal(t, "vm web is running\n", sh.run(0, "vm start web").stdout)
	sh.run(8, "vm delete web")
	require.Equal(t, "vm web is deleted\n", sh.run(0, "vm delete web --force --yes").stdout)
	require.Contains(t, sh.run(3, "vm get web").stderr, `vm "web" is not found`)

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
	require.Contains(t, sh.atTerminal(0, "vm console web", "Ctrl-] detaches", "echo $((6*7))x\r", "42x", "\x1d"), "\nDetached.")

	sh.stdin = ""
	h.InGuest("web", `printf '\nearlier\nlast\n' >/dev/ttyS0`)
	following := sh.background("vm logs web --follow --tail 1")
	following.await("last")
	h.Kill()
	following.await("trying again")
	h.Start()
	h.InGuest("web", "echo later >/dev/ttyS0")
	following.await("later")
	require.NotContains(t, following.shown(), "earlier")
	require.Equal(t, 1, strings.Count(following.shown(), "last"))
	sh.run(0, "vm delete web --force --yes")
	require.Contains(t, following.end(0), "vm web is deleted")
}

func TestWarmImages(t *testing.T) {
	t.Parallel()
	tiny := testenv.TinyGuest(t)
	h := rig.StartHost(t, "")
	sh := shellOn(t, h)
	h.Network("shop")
	sh.run(0, "image create tiny --source", h.CopyDisk(tiny, "tiny"))
	sh.run(7, "warm-image create small --image tiny --memory 256 --timeout 1ms")
	require.Regexp(t, `small +creating +tiny +1 +256 MiB`, sh.run(0, "warm-image list").stdout)
	require.Contains(t, sh.run(0, "vm create clone --subnet sn-shop --image tiny --memory 256 --warm -o json").stdout, `"warm_image": "small"`)
	require.NotContains(t, sh.run(0, "vm create cold --subnet sn-shop --image tiny --memory 256 --warm=false -o json").stdout, "warm_image")
	sh.run(0, "vm delete cold --force --yes")
	sh.run(4, "warm-image delete small --yes")
	require.Equal(t, "vm clone is running\n", sh.run(0, "vm reboot clone").stdout)
	sh.run(0, "vm delete clone --force --yes")
	require.Equal(t, "warm-image small is deleted\n", sh.run(0, "warm-image delete small --yes").stdout)
}

func TestImageHasAProgressBarAndIsComparedByItsSource(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "qemu-img")
	h := rig.StartHost(t, "")
	sh := shellOn(t, h)
	var listener net.Listener
	require.NoError(t, netns.Do(h.Namespace, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	defer listener.Close()
	half, resume := make([]byte, 4<<20), make(chan struct{})
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { // ends with the listener
			w.Header().Set("Content-Length", fmt.Sprint(2*len(half)))
			_, _ = w.Write(half)
			<-resume
			_, _ = w.Write(half)
		}))
	}()
	sum := sha256.Sum256(slices.Concat(half, half))
	creation := sh.background(fmt.Sprintf("image create blank --source http://%s/ --sha256 %x", listener.Addr(), sum))
	creation.await("█░")
	creation.await("50% of 8.0 MiB")
	close(resume)
	require.Contains(t, creation.end(0), "\r\x1b[Kimage blank is running")

	apply := func(code int, sha256 string) string {
		return sh.run(code, "apply -f", rig.WriteFile(t, "images.yaml", fmt.Sprintf("images: [{name: blank, source: /other, sha256: %q}]", sha256))).stdout
	}
	require.Contains(t, apply(0, fmt.Sprintf("%X", sum)), "unchanged")
	require.Contains(t, apply(4, ""), `-> "/other"`)
}

func TestAgentWithMutualTLS(t *testing.T) {
	t.Parallel()
	ca, h := rig.NewCA(t), rig.NewHost(t)
	served, own := ca.Issue(t), ca.Issue(t)
	h.API = fmt.Sprintf("{port: 8080, tls: {cert: %q, key: %q, client_ca: %q}}", served.CertFile, served.KeyFile, ca.CertFile)
	h.Start()
	sh := shellOn(t, h)
	const list = "vpc list --agent https://127.0.0.1:8080"
	require.Contains(t, sh.run(5, "vpc list").stderr, "https")
	require.Contains(t, sh.run(5, list).stderr, "--agent-ca")
	sh.run(5, list, "--agent-ca", ca.CertFile)
	sh.run(2, list, "--agent-ca", ca.KeyFile)
	sh.run(0, list, "--agent-ca", ca.CertFile, "--agent-cert", own.CertFile, "--agent-key", own.KeyFile)

	sh = sh.with("DROVER_AGENT=https://127.0.0.1:8080", "DROVER_AGENT_CA="+ca.CertFile, "DROVER_AGENT_CERT="+own.CertFile, "DROVER_AGENT_KEY="+own.KeyFile)
	sh.run(0, "vpc create vp --cidr 10.20.0.0/16")
	sh.run(0, "subnet create sn --vpc vp --cidr 10.20.1.0/24")
	testenv.Programs(t, "qemu-system-x86_64", "qemu-img")
	sh.run(0, "vm create web --subnet sn --disk-gib 1 --memory 32")
	console := sh.background("vm console web")
	console.await("Attached to web")
	sh.run(0, "vm stop web --force --yes")
	require.Contains(t, console.end(0), "The console was closed")
}
