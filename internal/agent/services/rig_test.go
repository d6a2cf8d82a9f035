//go:build linux

package services

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"drover/internal/host/link"
	"drover/internal/host/netns"
	"drover/internal/host/process"
	"drover/internal/host/unixsock"
	"drover/internal/testenv"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == HelperCommand {
		if err := RunHelper(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(testenv.Isolate(m))
}

// rig is a VPC with two subnets and two guests, in a namespace of its own, under private directories.
type rig struct {
	testing.TB
	*Manager
	vpc   VPC
	ns    *os.File
	exits chan string
}

func eachBackend(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, backend := range []string{BuiltIn, Dnsmasq} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, backend))
		})
	}
}

func nic(subnet string, last byte, ip string, primary bool) NIC {
	return NIC{subnet, net.HardwareAddr{0, 0x22, 0x33, 0, 0, last}, netip.MustParseAddr(ip), primary}
}

func newRig(t testing.TB, backend string) *rig {
	testenv.Root(t)
	testenv.Programs(t, "dnsmasq")
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o700))
	r := &rig{TB: t, exits: make(chan string, 10), vpc: VPC{ID: strings.ToLower(rand.Text()[:8]), Name: "vp-shop"}}
	for i, id := range []string{"front", "back"} {
		r.vpc.Subnets = append(r.vpc.Subnets, Subnet{
			ID: id, Bridge: "br-" + id, Instance: "vp-shop_br-" + id, MTU: 1450,
			CIDR: netip.MustParsePrefix(fmt.Sprintf("10.20.%d.0/24", i+1)), VPCRoute: netip.MustParsePrefix("10.20.0.0/16"),
			InterfaceIP: netip.AddrFrom4([4]byte{10, 20, byte(i + 1), 1}), Gateway: netip.AddrFrom4([4]byte{10, 20, byte(i + 1), 254}),
			DNS: []netip.Addr{netip.MustParseAddr("192.0.2.53")},
		})
	}
	r.vpc.Guests = []Guest{
		{Name: "i-cart", InstanceID: "cart-1", UserData: []byte("cart\n\n"), NICs: []NIC{nic("front", 10, "10.20.1.10", true), nic("back", 12, "10.20.2.12", false)}},
		{Name: "123", InstanceID: "digits-1", NICs: []NIC{nic("front", 11, "10.20.1.11", true)}},
	}
	r.restartAgent(Config{
		RunDir: dir + "/run", MetadataDir: dir + "/run/metadata", NetnsDir: dir + "/netns", Backend: backend,
		OnExit: func(vpc string) { r.exits <- vpc },
	})
	r.makeNamespace()
	t.Cleanup(func() {
		assert.NoError(t, r.Remove(withoutEnd, r.vpc))
		r.Close()
	})
	return r
}

func (r *rig) restartAgent(config Config) {
	if r.Manager != nil {
		r.Close()
	}
	var err error
	r.Manager, err = New(config)
	require.NoError(r, err)
}

func (r *rig) inside(ns *os.File, fn func() error) {
	r.Helper()
	require.NoError(r, netns.Do(ns, fn))
}

func addAddress(name, cidr string) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	address, err := netlink.ParseAddr(cidr)
	if err != nil {
		return err
	}
	return netlink.AddrReplace(device, address)
}

func (r *rig) makeNamespace() {
	r.ns = testenv.Namespace(r, r.config.NetnsDir, r.vpc.Name)
	r.inside(r.ns, func() error { return addAddress("lo", "169.254.169.254/32") })
	r.inside(r.ns, func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0) })
	for _, subnet := range r.vpc.Subnets {
		r.makeBridge(subnet)
	}
}

func bridge(name string) *netlink.Bridge {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Flags = name, net.FlagUp
	return &netlink.Bridge{LinkAttrs: attrs}
}

func (r *rig) makeBridge(subnet Subnet) {
	r.inside(r.ns, func() error { return netlink.LinkAdd(bridge(subnet.Bridge)) })
	r.inside(r.ns, func() error { return addAddress(subnet.Bridge, subnet.InterfaceIP.String()+"/24") })
	links, err := link.Open(r.ns)
	require.NoError(r, err)
	defer links.Close()
	require.NoError(r, links.DisableChecksumOffload(subnet.Bridge))
}

func (r *rig) ensure() {
	r.Helper()
	require.NoError(r, r.Ensure(r.Context(), r.vpc))
}

func (r *rig) problems() string {
	var all []string
	for _, subnet := range r.vpc.Subnets {
		all = append(all, r.CheckSubnet(r.Context(), r.vpc, subnet)...)
	}
	for _, guest := range r.vpc.Guests {
		all = append(all, r.CheckGuest(r.Context(), r.vpc, guest)...)
	}
	return strings.Join(all, "\n")
}

func (r *rig) helper() *process.Process {
	running, err := process.Find(r.homeOf(r.vpc).path(pidFile))
	require.NoError(r, err)
	return running
}

// frontFile is a file of the first subnet, where operators find it.
func (r *rig) frontFile(ending string) string {
	return filepath.Join(r.config.RunDir, "dhcp", "vp-shop_br-front"+ending)
}

func (r *rig) read(path string) string {
	content, err := os.ReadFile(path)
	require.NoError(r, err)
	return string(content)
}

// control sends one line to the first subnet's socket, as socat would.
func (r *rig) control(line string) string {
	conn, err := unixsock.Dial(r.Context(), r.frontFile(".sock"))
	require.NoError(r, err)
	defer conn.Close()
	fmt.Fprintln(conn, line)
	answer, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(r, err)
	return answer
}

// processes are the live ones that have the VPC's user id.
func (r *rig) processes() (statuses []string) {
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	require.NoError(r, err)
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		if status := string(content); strings.Contains(status, fmt.Sprintf("Uid:\t%d\t", r.homeOf(r.vpc).uid)) && !strings.Contains(status, "State:\tZ") {
			statuses = append(statuses, status)
		}
	}
	return statuses
}
