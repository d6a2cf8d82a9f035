package doctor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/guest/dhcp"
	"drover/internal/testenv"
	"drover/test/rig"
)

const noRepair = "watchdog: {repair: false, interval_seconds: 1}"

func examineHost(t *testing.T, h *rig.Host, args ...string) verdict {
	t.Helper()
	code, output := h.Command(append([]string{"doctor", "-o", "json"}, args...)...)
	return parse(t, code, output)
}

func tellDHCP(t *testing.T, h *rig.Host, subnet host.Subnet, request, mac string) {
	conn, err := h.Dial(h.Context(), "unix", subnet.DHCPSocket)
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, request+"\n", mac)
	require.NoError(t, err)
	var answer dhcp.Response
	require.NoError(t, json.NewDecoder(conn).Decode(&answer))
	require.True(t, answer.OK, answer.Error)
}

func awaitDrift[Request any, Object host.Resource](t *testing.T, h *rig.Host, c host.Collection[Request, Object], name, text string) {
	rig.Eventually(t, "drift with "+text, func() (bool, string) {
		object, err := c.Get(h.Context(), host.Ref{Name: name})
		return strings.Contains(strings.Join(object.GetStatus().Drift, ""), text), fmt.Sprint(object, err)
	})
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

	configure("dhcp: {backend: dnsmasq}\nqemu: {accel: tcg}")
	v = parse(t, 1, h.Sh("! PATH=/nowhere "+doctor.Command(testenv.Binary(t, "drover-agent"), "doctor", "-o", "json", "--config", h.Path("agent.yml"))))
	require.Contains(t, v.has(doctor.Fail, `"dnsmasq"`), "apt install dnsmasq-base")
	require.Contains(t, v.has(doctor.Fail, "qemu-img"), "qemu-utils")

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
	awaitDrift(t, h, h.VMs(), "web", nic.Tap)
	examineHost(t, h).fails("bad is in error", "web differs from its record")

	tellDHCP(t, h, subnet, `{"verb": "set-host", "host": {"mac": %q, "ip": "10.20.1.98", "default_route": true}}`, nic.MAC)
	tellDHCP(t, h, subnet, `{"verb": "set-host", "host": {"mac": %q, "ip": "10.20.1.99"}}`, "00:22:33:00:00:99")
	awaitDrift(t, h, h.Subnets(), subnet.Name, "stale")
	examineHost(t, h, "web").fails("is offered 10.20.1.98, not "+nic.IP, "stale dhcp reservation")

	tellDHCP(t, h, subnet, `{"verb": "del-host", "mac": %q}`, nic.MAC)
	h.ShInVPC(subnet.VPC, "ip address del 169.254.169.254/32 dev lo; ip route add unreachable 169.254.169.254/32")
	examineHost(t, h, "web").fails("is not on bridge", "gets no answer", "metadata server unreachable")
	h.ShInVPC(subnet.VPC, "ip link set "+nic.Tap+" netns "+h.Path("self"))
	examineHost(t, h, "web").fails(nic.Tap + " is missing in namespace " + subnet.VPC)

	// With nothing to boot, it ignores the power button.
	_, err = h.VMs().Delete(h.Context(), host.Ref{Name: "web"})
	require.NoError(t, err)
	examineHost(t, h).has(doctor.Warn, "web is deleting; until that ends, a DELETE may answer 409")
}

func TestDeadDnsmasqAndQEMUAreNamed(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "dnsmasq")
	h := rig.StartHost(t, noRepair+"\ndhcp: {backend: dnsmasq}")
	subnet := h.Network("shop")
	nic := rig.Make(h, h.VMs(), rig.BlankVM("web", subnet.Name)).Interfaces[0]

	dnsmasq := h.ChildrenLike("--no-daemon")[0]
	require.NoError(t, syscall.Kill(dnsmasq, syscall.SIGSTOP))
	awaitDrift(t, h, h.Subnets(), subnet.Name, "dnsmasq is suspended")
	examineHost(t, h, "web").fails(fmt.Sprintf("dnsmasq, process %d, is suspended", dnsmasq))
	// Its helper starts it again by itself, unless it cannot open the log.
	log := strings.TrimSuffix(subnet.DHCPSocket, ".sock") + ".log"
	require.NoError(t, os.Chmod(log, 0))
	require.NoError(t, syscall.Kill(dnsmasq, syscall.SIGKILL))
	awaitDrift(t, h, h.Subnets(), subnet.Name, "dnsmasq is not running")
	v := examineHost(t, h, "web")
	v.fails("dnsmasq has ended")
	require.NotContains(t, v.output, "is offered")
	require.NoError(t, os.Chmod(log, 0o600))

	require.NoError(t, syscall.Kill(h.ChildrenLike("qemu-system")[0], syscall.SIGKILL))
	awaitDrift(t, h, h.VMs(), "web", "its process has ended")
	require.Contains(t, examineHost(t, h).has(doctor.Fail, "web is in error: qemu not responding"), "systemctl restart drover-agent")
	h.Start()
	rig.Await(h, h.VMs(), "web", host.Running)
	examineHost(t, h, "web").has(doctor.OK, "is offered "+nic.IP)
}

func TestWhatKeepsAResourceFromBeingDeletedIsNamed(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	subnet := h.Network("shop")
	rig.Make(h, h.SecurityGroups(), host.SecurityGroupRequest{Name: "own", VPC: subnet.VPC, Ingress: []host.SecurityRule{{Protocol: "any", Group: "own"}}})
	examineHost(t, h, "security-group/own").has(doctor.OK, "no other resource uses")
	require.NoError(t, os.WriteFile(h.Path("disks", "blank.img"), make([]byte, 1<<20), 0o600))
	rig.Make(h, h.Images(), host.ImageRequest{Name: "blank", Source: h.Path("disks", "blank.img")})
	request := rig.BlankVM("web", subnet.Name)
	request.Storage[0].Image, request.Interfaces[0].SecurityGroups = "blank", []string{"own"}
	rig.Make(h, h.VMs(), request)

	for target, user := range map[string]string{"vpc/vp-shop": "subnet sn-shop", "subnet/sn-shop": "vm web", "image/blank": "vm web", "security-group/own": "vm web"} {
		status, _ := h.Request(http.MethodDelete, "/"+strings.Replace(target, "/", "s/", 1), "")
		require.Equal(t, http.StatusConflict, status, target)
		examineHost(t, h, target).passes().has(doctor.Warn, "is in use by "+user+", so a DELETE answers 409")
	}
	require.Contains(t, examineHost(t, h, "vpc/vp-shop").has(doctor.Warn, "by security-group own"), "drover security-group delete own")
	examineHost(t, h, "vpc/none").fails("vpc none is not found")
	code, output := h.Command("doctor", "vpcs/vp-shop")
	require.Equal(t, 2, code)
	require.Contains(t, output, `did you mean "vpc"`)
}
