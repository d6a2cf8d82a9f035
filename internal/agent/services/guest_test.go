//go:build linux

package services

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

const patience = 30 * time.Second

var withoutEnd = context.Background()

// standIn is a namespace on the far end of a veth, in place of a VM.
type standIn struct {
	*rig
	NIC
	ns   *os.File
	wire *os.File
	link int
}

func (r *rig) plug(nic NIC) *standIn {
	name := "v" + rand.Text()[:8]
	g := &standIn{rig: r, NIC: nic, ns: testenv.Namespace(r, r.config.NetnsDir, name)}
	r.inside(r.ns, func() error {
		master, err := netlink.LinkByName("br-" + nic.SubnetID)
		if err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.Flags, attrs.MasterIndex = name, net.FlagUp, master.Attrs().Index
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", nic.MAC, netlink.NsFd(g.ns.Fd())
		return netlink.LinkAdd(veth)
	})
	r.inside(g.ns, func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		g.link = link.Attrs().Index
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(ethernetIPv4))
		if err != nil {
			return err
		}
		g.wire = os.NewFile(uintptr(fd), "wire")
		return netlink.LinkSetUp(link)
	})
	r.Cleanup(func() { g.wire.Close() })
	// The kernel takes up to a second to let a new port forward.
	require.Eventually(r, func() (up bool) {
		_ = netns.Do(r.ns, func() error {
			up = isUp(name) && isUp("br-"+nic.SubnetID)
			return nil
		})
		return up && netns.Do(g.ns, func() error { up = isUp("eth0"); return nil }) == nil && up
	}, patience, 10*time.Millisecond)
	return g
}

func isUp(name string) bool {
	link, err := netlink.LinkByName(name)
	return err == nil && link.Attrs().OperState == netlink.OperUp
}

var ethernetIPv4 = binary.NativeEndian.Uint16([]byte{0x08, 0x00})

func onesSum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return uint16(sum)
}

func (g *standIn) send(kind dhcpv4.MessageType, modifiers ...dhcpv4.Modifier) dhcpv4.TransactionID {
	message, err := dhcpv4.NewDiscovery(g.MAC, append(modifiers, dhcpv4.WithMessageType(kind))...)
	require.NoError(g, err)
	payload := message.ToBytes()
	packet := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255, 0, 68, 0, 67, 0, 0, 0, 0}, payload)
	binary.BigEndian.PutUint16(packet[2:], uint16(len(packet)))
	binary.BigEndian.PutUint16(packet[10:], ^onesSum(packet[:20]))
	binary.BigEndian.PutUint16(packet[24:], uint16(len(packet)-20))
	raw, err := g.wire.SyscallConn()
	require.NoError(g, err)
	everyone := &unix.SockaddrLinklayer{Protocol: ethernetIPv4, Ifindex: g.link, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255}}
	require.NoError(g, raw.Control(func(fd uintptr) { err = unix.Sendto(int(fd), packet, 0, everyone) }))
	require.NoError(g, err)
	return message.TransactionID
}

// repliesUntil returns the replies on the wire up to the one awaited. Like a guest, it checks the raw checksum.
func (g *standIn) repliesUntil(id dhcpv4.TransactionID) (replies []*dhcpv4.DHCPv4) {
	require.NoError(g, g.wire.SetReadDeadline(time.Now().Add(patience)))
	for {
		packet := make([]byte, 1500)
		n, err := g.wire.Read(packet)
		require.NoError(g, err)
		if n < 28 || packet[9] != unix.IPPROTO_UDP || binary.BigEndian.Uint16(packet[22:]) != dhcpv4.ClientPort {
			continue
		}
		pseudoHeader := slices.Concat(packet[12:20], []byte{0, unix.IPPROTO_UDP}, packet[24:26])
		require.EqualValues(g, 0xffff, onesSum(append(pseudoHeader, packet[20:n]...)), "UDP checksum")
		reply, err := dhcpv4.FromBytes(packet[28:n])
		require.NoError(g, err)
		if replies = append(replies, reply); reply.TransactionID == id {
			return replies
		}
	}
}

// lease asks only once, so it fails if the server is not ready.
func (g *standIn) lease(modifiers ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	replies := g.repliesUntil(g.send(dhcpv4.MessageTypeDiscover, modifiers...))
	offer := replies[len(replies)-1]
	require.Equal(g, dhcpv4.MessageTypeOffer, offer.MessageType())
	replies = g.repliesUntil(g.send(dhcpv4.MessageTypeRequest, append(modifiers,
		dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(offer.YourIPAddr)),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(offer.ServerIdentifier())))...))
	ack := replies[len(replies)-1]
	require.Equal(g, dhcpv4.MessageTypeAck, ack.MessageType())
	return ack
}

// boot takes a lease, and applies its address and its route to the metadata service.
func (g *standIn) boot() *standIn {
	ack := g.lease()
	require.Equal(g, g.IP.String(), ack.YourIPAddr.String())
	g.inside(g.ns, func() error { return addAddress("eth0", g.IP.String()+"/24") })
	route := ack.ClasslessStaticRoute()[0]
	g.inside(g.ns, func() error { return netlink.RouteReplace(&netlink.Route{Dst: route.Dest, Gw: route.Router}) })
	return g
}

func (g *standIn) get(path string) string {
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, _, address string) (conn net.Conn, err error) {
			err = netns.Do(g.ns, func() (err error) { conn, err = net.Dial("tcp4", address); return err })
			return conn, err
		},
	}}
	response, err := client.Get(SeedURL + path)
	require.NoError(g, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(g, err)
	require.Equal(g, http.StatusOK, response.StatusCode, string(body))
	return string(body)
}
