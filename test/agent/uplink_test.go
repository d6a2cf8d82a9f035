package agent

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/internal/testenv"
	"drover/test/rig"
)

// serveFile returns the URL and checksum of a file, served on the host's loopback.
func serveFile(t *testing.T, h *rig.Host, path string) (url, sum string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	var listener net.Listener
	require.NoError(t, netns.Do(h.Namespace, func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	server := &http.Server{ReadHeaderTimeout: rig.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})}
	go func() { _ = server.Serve(listener) }() // until Close
	t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String() + "/" + filepath.Base(path), fmt.Sprintf("%x", sha256.Sum256(content))
}

// addLAN gives the host a bridge, with one other machine on it.
func addLAN(t *testing.T, h *rig.Host, bridge, address string) *os.File {
	t.Helper()
	lan := testenv.Namespace(t, h.Dir, bridge)
	h.Sh(fmt.Sprintf("ip link add %[1]s up type bridge; ip link add %[1]s-port up master %[1]s type veth peer name eth0 netns %[2]s", bridge, h.Path(bridge)))
	rig.ShIn(t, lan, "ip link set eth0 up; ip address add "+address+" dev eth0")
	return lan
}

func TestGuestWithEveryKindOfSubnetAndDisk(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "dnsmasq")
	tiny := testenv.TinyGuest(t)
	h := rig.StartHost(t, "dhcp: {backend: dnsmasq}\ninterfaces: {vms: office, internet: public}")
	addLAN(t, h, "office", "192.0.2.1/24")
	rig.ShIn(t, addLAN(t, h, "public", "198.51.100.1/24"), "ip address add 203.0.113.1/32 dev lo")
	h.Network("a")
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-office", VPC: "vp-a", Mode: "bridge", IfaceType: "vms", CIDR: "192.0.2.0/24", InterfaceIP: "192.0.2.2"})
	rig.Make(h, h.Subnets(), host.SubnetRequest{
		Name: "sn-public", VPC: "vp-a", Mode: "public_ip", CIDR: "198.51.100.0/24", InterfaceIP: "198.51.100.2", DefaultRoute: true, Gateway: "198.51.100.1",
	})

	url, sum := serveFile(t, h, tiny)
	image := rig.Make(h, h.Images(), host.ImageRequest{Name: "tiny", Source: url + "?signature=hush", SHA256: sum})
	require.Equal(t, url, image.Source)
	own := h.Path("disks", "own.raw")
	h.Sh("truncate -s 1M " + own + "; chown 1234:5678 " + own + "; chmod 640 " + own)
	requireOwnerKept := func() {
		info, err := os.Stat(own)
		require.NoError(t, err)
		stat := info.Sys().(*syscall.Stat_t)
		require.Equal(t, "1234:5678 -rw-r-----", fmt.Sprintf("%d:%d %s", stat.Uid, stat.Gid, info.Mode()))
	}

	vm := rig.Make(h, h.VMs(), withUserData(host.VMRequest{
		Name: "router", Memory: 256,
		Interfaces: []host.Interface{{Subnet: "sn-a"}, {Subnet: "sn-office", IP: "192.0.2.10"}, {Subnet: "sn-public", IP: "198.51.100.10", Primary: true}},
		Storage:    []host.Disk{{Dev: "sda", Path: own}, {Dev: "vdb", SizeGiB: 2}, {Dev: "vda", Image: "tiny"}},
	}, "mine"))
	for i, nic := range vm.Interfaces {
		shown := h.InGuest("router", fmt.Sprintf("test -e /run/lease.eth%[1]d && ip address show eth%[1]d", i))
		require.Contains(t, shown, nic.IP+"/24")
		require.Contains(t, shown, nic.MAC)
	}
	require.Regexp(t, `^default via 198\.51\.100\.1 dev eth2.*\n$`, h.InGuest("router", "ip route | grep default"))
	require.Equal(t, "mine", h.InGuest("router", "wget -qO- http://169.254.169.254/user-data"))
	// Each subnet's way to the metadata works, whichever route the guest prefers.
	for _, router := range []string{"10.20.1.1", "192.0.2.2", "198.51.100.2"} {
		h.InGuest("router", "ip route flush 169.254.169.254/32; ip route add 169.254.169.254/32 via "+router)
		require.Equal(t, vm.InstanceID, strings.TrimSpace(h.InGuest("router", "wget -qO- http://169.254.169.254/latest/meta-data/instance-id")))
	}
	for _, neighbour := range []string{"192.0.2.1", "198.51.100.1", "203.0.113.1"} {
		h.InGuest("router", "ping -c1 -W2 -s 1472 "+neighbour)
	}

	require.Equal(t, fmt.Sprintf("%d\n%d\n", 2<<30, 1<<20), h.InGuest("router", "blockdev --getsize64 /dev/vdb; blockdev --getsize64 /dev/sda"))
	h.InGuest("router", "echo written | dd of=/dev/sda conv=fsync && echo written >/mark && sync")
	requireOwnerKept()

	require.Len(t, h.ChildrenLike("qemu-system"), 1)
	require.Len(t, h.ChildrenLike("--conf-file"), 3, "one dnsmasq for each subnet: %v", h.Children())
	for pid, argv := range h.Children() {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		require.NoError(t, err)
		ids := regexp.MustCompile(`(?m)^(Uid|Gid|Groups):.*`).FindAllString(string(status), -1)
		require.Len(t, ids, 3)
		require.NotContains(t, strings.Fields(strings.Join(ids, " ")), "0", argv)
	}

	_, err := h.Images().Delete(h.Context(), image.Ref())
	require.Equal(t, http.StatusConflict, host.StatusOf(err))
	require.ErrorContains(t, err, `vm "router"`)
	require.Contains(t, h.Sh("sha256sum "+h.Path("data/images", image.ID, "disk")), sum, "the guest's writes must not reach the image")

	rig.Unmake(h, h.VMs(), "router")
	requireOwnerKept()
	require.Equal(t, "written\n", h.Sh("head -c 8 "+own))
	rig.Unmake(h, h.Images(), "tiny")
	for _, name := range []string{"sn-a", "sn-office", "sn-public"} {
		rig.Unmake(h, h.Subnets(), name)
	}
	rig.Unmake(h, h.VPCs(), "vp-a")
	h.Sh("ip link del office-port; ip link del public-port")
	requireNothingLeft(t, h, "office", "public")
	require.NotContains(t, h.Log(), "hush")
}

func TestImageWithTheWrongChecksumIsNeverUsed(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	h.Network("a")
	h.Sh("truncate -s 1M " + h.Path("empty.img"))
	url, sum := serveFile(t, h, h.Path("empty.img"))
	_, err := h.Images().Create(h.Context(), host.ImageRequest{Name: "base", Source: url})
	require.ErrorContains(t, err, "sha256 is required")

	image, err := h.Images().Create(h.Context(), host.ImageRequest{Name: "base", Source: url, SHA256: strings.Repeat("0", 64)})
	require.NoError(t, err)
	_, err = h.Images().Wait(h.Context(), image.Ref(), host.Running)
	require.ErrorContains(t, err, "checksum mismatch: the image's sha256 is "+sum)
	require.Empty(t, h.Sh("ls -A "+h.Path("data/images")))

	vm := rig.BlankVM("vm", "sn-a")
	vm.Storage[0].Image = "base"
	_, err = h.VMs().Create(h.Context(), vm)
	require.ErrorContains(t, err, `storage[0].image: image "base" is error`)

	rig.Unmake(h, h.Images(), "base")
	rig.Make(h, h.Images(), host.ImageRequest{Name: "base", Source: url, SHA256: sum})
}

func TestBridgedGuestGetsNoAddressOfAHostOrItsGateway(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient+"default_interface: office")
	addLAN(t, h, "office", "192.0.2.1/24")
	h.Sh("ip address add 192.0.2.2/24 dev office; ip route add default via 192.0.2.1")
	rig.Make(h, h.VPCs(), host.VPCRequest{Name: "vp-a", CIDR: "10.20.0.0/16", Peers: []string{"192.0.2.3"}})
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-a", VPC: "vp-a", Mode: "bridge", CIDR: "192.0.2.0/24", InterfaceIP: "192.0.2.4"})
	vm := rig.BlankVM("vm", "sn-a")
	require.Equal(t, "192.0.2.5", rig.Make(h, h.VMs(), vm).Interfaces[0].IP)
	vm.Name, vm.Interfaces[0].IP = "other", "192.0.2.2"
	_, err := h.VMs().Create(h.Context(), vm)
	require.ErrorContains(t, err, "192.0.2.2 is in use by this host")
}

func TestPeersThatCannotCarryASubnetsMTUAreRefused(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "default_interface: office")
	addLAN(t, h, "office", "192.0.2.1/24")
	h.Sh("ip address add 192.0.2.2/24 dev office; ip address add 2001:db8::2/64 dev office nodad")
	require.Equal(t, 1450, h.Network("a").MTU)
	_, err := h.ChangeVPC(h.Context(), host.Ref{Name: "vp-a"}, host.VPCChange{Peers: &[]string{"2001:db8::3"}})
	require.ErrorContains(t, err, `subnet "sn-a" has mtu 1450, and the way to these peers carries 1430`)
	_, err = h.ChangeVPC(h.Context(), host.Ref{Name: "vp-a"}, host.VPCChange{Peers: &[]string{"192.0.2.3"}})
	require.NoError(t, err)
}
