package doctor

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/testenv"
	"drover/test/rig"
)

const noRepair = "watchdog: {repair: false, interval_seconds: 1}"

func examineHost(t *testing.T, h *rig.Host, args ...string) verdict {
	t.Helper()
	code, output := h.Command(append([]string{"doctor", "-o", "json"}, args...)...)
	return parse(t, code, output)
}

func TestHostIsExaminedWithoutItsAgent(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t)
	configure := func(more string) {
		paths := "run_dir: run\nnetns_dir: netns\ndatabase: {path: data}\n"
		require.NoError(t, os.WriteFile(h.Path("agent.yml"), []byte(paths+more), 0o600))
	}
	configure("default_interface: br-none\nqemu: {accel: tcg, ovmf_code_path: none.fd, ovmf_vars_template: none.fd}")
	v := examineHost(t, h, "web")
	v.fails(`default_interface is "br-none"`, "cannot be examined without the agent")
	require.Equal(t, "apt install ovmf", v.has(doctor.Warn, "no UEFI firmware found"))
	require.NoDirExists(t, h.Path("data"))
	require.NoDirExists(t, h.Path("run"))

	configure("dhcp: {backend: kea}")
	examineHost(t, h).fails("dhcp.backend")

	h.Start()
	configure("qemu: {accel: tcg}")
	require.NoError(t, os.Rename(h.Path("data"), h.Path("other")))
	examineHost(t, h).fails("listen on 127.0.0.1:8080")
	require.NoError(t, os.Rename(h.Path("other"), h.Path("data")))

	h.Kill()
	examineHost(t, h).passes().has(doctor.OK, "agent.db can be opened")
	require.NoError(t, os.WriteFile(h.Path("data", "agent.db"), make([]byte, 1<<16), 0o600))
	examineHost(t, h).fails("invalid database")
}

func TestChainOfAGuestIsFollowed(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, noRepair)
	subnet := h.Network("shop")
	request := h.TinyVM("web", subnet.Name, "")
	request.Metadata = host.Metadata{UserData: new(""), InstanceID: "fixed"}
	nic := rig.Make(h, h.VMs(), request).Interfaces[0]
	h.InGuest("web", "test -e /run/lease.eth0")
	v := examineHost(t, h, "web").passes()
	for _, link := range []string{"is up on bridge", "is offered " + nic.IP, "it holds " + nic.IP, "reaches the metadata of instance fixed"} {
		v.has(doctor.OK, link)
	}
	v.has(doctor.Warn, "served empty")
	v.has(doctor.Warn, "the guest does not have it")

	// The tiny guest has no cloud-init, so it gets the files that one leaves.
	h.InGuest("web", `mkdir -p /usr/local/bin /var/lib/cloud/data /run/cloud-init; cp /sbin/shutdown /usr/local/bin/cloud-init
		cd /var/lib/cloud/data; echo fixed >instance-id; echo fixed >previous-instance-id
		echo '{"v1": {"errors": []}}' >/run/cloud-init/result.json; ip route replace 169.254.169.254/32 dev lo`)
	v = examineHost(t, h, "web")
	v.has(doctor.Warn, "user-data was not applied again")
	require.Contains(t, v.has(doctor.Fail, "no route to 169.254.169.254"), "via "+subnet.InterfaceIP)

	h.InGuest("web", `ip -4 address flush dev eth0; echo '{"v1": {"errors": ["bad yaml"]}}' >/run/cloud-init/result.json`)
	examineHost(t, h, "web").fails("it does not hold "+nic.IP, "it reports errors: bad yaml")
}

func TestBrokenHostSideIsNamed(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, noRepair)
	subnet := h.Network("shop")
	nic := rig.Make(h, h.VMs(), rig.BlankVM("web", subnet.Name)).Interfaces[0]
	examineHost(t, h).passes()
	examineHost(t, h, "nobody").fails("nobody")

	_, err := h.Images().Create(h.Context(), host.ImageRequest{Name: "bad", Source: h.CopyDisk(h.Path("agent.yml"), "bad"), SHA256: strings.Repeat("0", 64)})
	require.NoError(t, err)
	_, err = h.Images().Wait(h.Context(), host.Ref{Name: "bad"}, host.Running)
	require.Error(t, err)
	h.ShInVPC(subnet.VPC, "ip link set "+nic.Tap+" nomaster")
	rig.Eventually(t, "drift", func() (bool, string) {
		vm, err := h.VMs().Get(h.Context(), host.Ref{Name: "web"})
		return len(vm.Drift) > 0, fmt.Sprint(vm, err)
	})
	examineHost(t, h).fails("bad is in error", "web differs from its record")

	conn, err := h.Dial(h.Context(), "unix", subnet.DHCPSocket)
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, `{"verb": "del-host", "mac": %q}`+"\n", nic.MAC)
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 256))
	require.NoError(t, err)
	h.ShInVPC(subnet.VPC, "ip address del 169.254.169.254/32 dev lo; ip route add unreachable 169.254.169.254/32")
	examineHost(t, h, "web").fails("is not on bridge", "gets no answer", "metadata server unreachable")

	// With nothing to boot, it ignores the power button.
	_, err = h.VMs().Delete(h.Context(), host.Ref{Name: "web"})
	require.NoError(t, err)
	examineHost(t, h).has(doctor.Warn, "web is deleting; until that ends, a DELETE may answer 409")
}

func TestHostsBackendIsExaminedAndLeftAlone(t *testing.T) {
	t.Parallel()
	f := rig.StartFleet(t, "", "")
	f.AddImage("node", rig.WriteFile(t, "node.img", "never fetched"))
	flags := []string{"--hosts", f.File()}
	examine(t, flags).passes().has(doctor.OK, "vpc drover is not there yet")
	a := f.Hosts["a"]
	vpcs, err := a.VPCs().List(a.Context())
	require.NoError(t, err)
	require.Empty(t, vpcs)

	rig.Make(a, a.VPCs(), host.VPCRequest{Name: "drover", CIDR: "10.20.0.0/16"})
	rig.Make(a, a.Subnets(), host.SubnetRequest{Name: "other", VPC: "drover", CIDR: "10.20.1.0/24", VXLANID: 7700})
	f.Hosts["b"].Kill()
	examine(t, flags, "--seed-count", "1000").fails("vpc drover differs from --hosts", "vxlan_id 7700 is in use", "and the quota is 500", "zone b: ")
}

func TestDeepOnAHostLeavesNoVM(t *testing.T) {
	t.Parallel()
	testenv.Full(t)
	f := rig.StartFleet(t, "")
	f.AddImage("node", testenv.TinyGuest(t))
	v := examine(t, []string{
		"--deep", "--hosts", f.File(), "--instance-types", rig.WriteFile(t, "types.yaml", "tiny: {vcpu: 1, memory_mib: 256}"),
		"--offerings", rig.WriteFile(t, "offerings.yaml", "[{instance_type: tiny, zone: a, count: 1}]"),
	}).passes()
	v.has(doctor.Warn, "it has no kubelet")
	v.has(doctor.OK, "is gone")
	a := f.Hosts["a"]
	vms, err := a.VMs().List(a.Context())
	require.NoError(t, err)
	require.Empty(t, vms)
}
