package network

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/link"
	"drover/internal/host/netns"
	"drover/internal/testenv"
)

const patience = 30 * time.Second

var (
	ip        = netip.MustParseAddr
	cidr      = netip.MustParsePrefix
	broadcast = net.HardwareAddr(bytes.Repeat([]byte{0xff}, 6))
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// rig is a host of its own: a namespace with a bridge called lan.
type rig struct {
	*Host
	t  testing.TB
	ns *os.File
}

func newRig(t testing.TB) *rig {
	testenv.Programs(t, "ip", "bridge", "nft")
	r := &rig{t: t, ns: testenv.Namespace(t, t.TempDir(), "host")}
	r.Host = &Host{dir: t.TempDir()}
	r.restart()
	t.Cleanup(func() {
		names, _ := os.ReadDir(r.dir)
		for _, name := range names {
			assert.NoError(t, netns.Unbind(r.dir, name.Name()))
		}
	})
	r.run(r.ns, "ip link add lan up type bridge")
	return r
}

// restart forgets what a killed agent would.
func (r *rig) restart() {
	for _, ns := range r.held {
		ns.Close()
	}
	require.NoError(r.t, netns.Do(r.ns, func() error { r.Host = New(r.dir); return nil }))
}

func (r *rig) run(ns *os.File, script string) string {
	r.t.Helper()
	var out []byte
	err := netns.Do(ns, func() (err error) {
		out, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	require.NoError(r.t, err, "%s: %s", script, out)
	return string(out)
}

func (r *rig) inside(v VPC) *os.File {
	ns, err := r.Namespace(v)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { ns.Close() })
	return ns
}

func (r *rig) ensure(v VPC) {
	r.t.Helper()
	require.NoError(r.t, r.EnsureVPC(v))
	require.NoError(r.t, r.EnsureOutside(v))
	for _, s := range v.Subnets {
		require.NoError(r.t, r.EnsureSubnet(v, s))
	}
	for _, port := range v.Ports {
		require.NoError(r.t, r.EnsurePort(v, port))
	}
}

func (r *rig) problems(v VPC) []string {
	problems := append(r.CheckVPC(v), r.CheckOutside(v)...)
	for _, s := range v.Subnets {
		problems = append(problems, r.CheckSubnet(v, s)...)
	}
	for _, port := range v.Ports {
		problems = append(problems, r.CheckPort(v, port)...)
	}
	return problems
}

func newID() string { return strings.ToLower(rand.Text()[:8]) }

// plan has a subnet 10.0.N.0/24 for each mode, counting from 1.
func plan(name string, modes ...Mode) VPC {
	v := VPC{ID: newID(), Name: name, CIDR: cidr("10.0.0.0/16")}
	for i, mode := range modes {
		s := Subnet{ID: newID(), Name: fmt.Sprint("sn-", i+1), Mode: mode, VNI: 101 + i, MTU: 1450,
			CIDR: cidr(fmt.Sprintf("10.0.%d.0/24", i+1)), InterfaceIP: ip(fmt.Sprintf("10.0.%d.1", i+1))}
		if mode != VXLAN {
			s.Uplink = "lan"
		}
		v.Subnets = append(v.Subnets, s)
	}
	return v
}

func addPort(v *VPC, subnet int, address string, sources ...netip.Prefix) Port {
	id := newID()
	v.Ports = append(v.Ports, Port{ID: id, VM: "vm-" + id, SubnetID: v.Subnets[subnet].ID, MAC: hashedMAC(0x52, id), IP: ip(address), AllowedSources: sources})
	return v.Ports[len(v.Ports)-1]
}

func (r *rig) tap(v VPC, port Port) *os.File {
	tap, err := r.OpenTap(v, port)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { tap.Close() })
	return tap
}

// wire makes a tap in ns, sets it up with the script, and attaches to it.
func (r *rig) wire(ns *os.File, name, script string) *os.File {
	n, err := link.Open(ns)
	require.NoError(r.t, err)
	defer n.Close()
	require.NoError(r.t, n.AddTap(name))
	r.run(ns, script)
	tap, err := n.OpenTap(name)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { tap.Close() })
	return tap
}

// guest is a namespace whose eth0 is joined to the port's tap, frame for frame, as QEMU would join it.
func (r *rig) guest(v VPC, port Port) *os.File {
	s, err := v.subnet(port.SubnetID)
	require.NoError(r.t, err)
	ns := testenv.Namespace(r.t, r.t.TempDir(), "guest")
	nic := r.wire(ns, "eth0", fmt.Sprintf("ip link set eth0 address %s mtu %d up; ip address add %s/24 dev eth0; ip route add default via %s", port.MAC, s.MTU, port.IP, s.InterfaceIP))
	tap := r.tap(v, port)
	pump := func(to, from *os.File) {
		for frame := make([]byte, 1<<16); ; {
			n, err := from.Read(frame)
			if err != nil {
				return
			}
			_, _ = to.Write(frame[:n])
		}
	}
	go pump(nic, tap)
	go pump(tap, nic)
	return ns
}

func (r *rig) listen(ns *os.File, address string) (conn net.PacketConn) {
	require.NoError(r.t, netns.Do(ns, func() (err error) { conn, err = net.ListenPacket("udp4", address); return err }))
	r.t.Cleanup(func() { conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func receive(t testing.TB, conn net.PacketConn) (string, net.Addr) {
	t.Helper()
	buffer := make([]byte, 1<<16)
	n, from, err := conn.ReadFrom(buffer)
	require.NoError(t, err)
	return string(buffer[:n]), from
}

func send(t testing.TB, tap *os.File, frame []byte) {
	t.Helper()
	_, err := tap.Write(append(make([]byte, link.VnetHeaderSize), frame...))
	require.NoError(t, err)
}

// readUntil returns the frames that arrive, up to the first that holds marker. Frames keep their order, so one sent
// before the marker and not seen was dropped.
func readUntil(t testing.TB, tap *os.File, marker string) (frames [][]byte) {
	t.Helper()
	require.NoError(t, tap.SetReadDeadline(time.Now().Add(patience)))
	for {
		frame := make([]byte, 2048)
		n, err := tap.Read(frame)
		require.NoError(t, err, "waiting for %q", marker)
		frames = append(frames, frame[link.VnetHeaderSize:n])
		if bytes.Contains(frame, []byte(marker)) {
			return frames
		}
	}
}

func be16(n int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(n)) }

func checksum(data []byte) []byte {
	sum := 0
	for i, b := range data {
		sum += int(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return be16(^sum)
}

func udp(toMAC, fromMAC net.HardwareAddr, from, to, payload string) []byte {
	source, target := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	header := slices.Concat([]byte{0x45, 0}, be16(28+len(payload)), []byte{0, 0, 0x40, 0, 64, 17, 0, 0}, source.Addr().AsSlice(), target.Addr().AsSlice())
	copy(header[10:], checksum(header))
	return slices.Concat(toMAC, fromMAC, be16(0x0800), header, be16(int(source.Port())), be16(int(target.Port())), be16(8+len(payload)), be16(0), []byte(payload))
}

func arp(fromMAC, senderMAC net.HardwareAddr, sender, target string) []byte {
	return slices.Concat(broadcast, fromMAC, be16(0x0806), []byte{0, 1, 8, 0, 6, 4, 0, 1}, senderMAC, ip(sender).AsSlice(), make([]byte, 6), ip(target).AsSlice())
}

func tagged(frame []byte) []byte { return slices.Concat(frame[:12], be16(0x8100), be16(0), frame[12:]) }

func ipv6(fromMAC net.HardwareAddr) []byte {
	return slices.Concat(broadcast, fromMAC, be16(0x86dd), []byte{0x60, 0, 0, 0, 0, 0, 59, 64}, ip("fe80::1").AsSlice(), ip("ff02::1").AsSlice())
}
