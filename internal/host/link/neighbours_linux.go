package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
)

// Announcement is the Ethernet frame of a gratuitous ARP request.
func Announcement(mac net.HardwareAddr, ip netip.Addr) []byte {
	return slices.Concat(bytes.Repeat([]byte{0xff}, 6), mac, binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP),
		[]byte{0, 1, 8, 0, 6, 4, 0, 1}, mac, ip.AsSlice(), make([]byte, 6), ip.AsSlice())
}

// Announce tells the Ethernet on which ip would be a neighbour, if there is one, that the address is now here.
// Call it before the address is local, while the routes still lead to that Ethernet.
func (n *Namespace) Announce(ip netip.Addr) error {
	routes, _ := n.RouteGet(ip.AsSlice()) // with no route there is nobody to tell
	if len(routes) == 0 || routes[0].Gw != nil || routes[0].Type != unix.RTN_UNICAST {
		return nil
	}
	l, err := n.LinkByIndex(routes[0].LinkIndex)
	if err != nil || l.Attrs().EncapType != "ether" {
		return err
	}
	return netns.Do(n.File, func() error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Sendto(fd, Announcement(l.Attrs().HardwareAddr, ip), 0, &unix.SockaddrLinklayer{Ifindex: l.Attrs().Index})
	})
}

type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

// ForgetFlows drops the tracked IPv4 connections that match, and with them their address translations.
func (n *Namespace) ForgetFlows(match func(*netlink.ConntrackFlow) bool) error {
	return netns.Do(n.File, func() error {
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, flowFilter(match))
		if errors.Is(err, netlink.ErrDumpInterrupted) || errors.Is(err, unix.ENOENT) {
			return nil // connections come and go meanwhile
		}
		return err
	})
}
