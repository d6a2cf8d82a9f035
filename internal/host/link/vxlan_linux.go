package link

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// VXLANPort is the port that IANA assigns. Linux defaults to another.
const VXLANPort = 4789

var (
	floodMAC = make(net.HardwareAddr, 6)
	// The kernel keeps no owner for a flood entry, so each of ours has a twin under this multicast address ("drov").
	recordMAC = net.HardwareAddr{0x03, 0x64, 0x72, 0x6f, 0x76, 0x00}
)

// VNIInUse reports whether a tunnel on VXLANPort, wherever it lives, has its socket here and uses the VNI.
func (n *Namespace) VNIInUse(vni int) (bool, error) {
	for _, local := range []net.IP{net.IPv4zero, net.IPv6zero} {
		// The kernel checks the VNI before the name, so asking for an illegal name tells us and makes nothing.
		err := n.LinkAdd(&netlink.Vxlan{LinkAttrs: Attrs("vni/probe", 0, nil), VxlanId: vni, Port: VXLANPort, SrcAddr: local})
		switch {
		case errors.Is(err, unix.EEXIST):
			return true, nil
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EPFNOSUPPORT), errors.Is(err, unix.EAFNOSUPPORT):
		default:
			return false, fmt.Errorf("asking the kernel about VNI %d: %w", vni, err)
		}
	}
	return false, nil
}

// Retune changes a running tunnel's source address, within its family, and whether it learns. Its entries stay.
func (n *Namespace) Retune(tunnel netlink.Link, local netip.Addr, learning bool) error {
	kind, learn := nl.IFLA_VXLAN_LOCAL, []byte{0}
	if local.Is6() {
		kind = nl.IFLA_VXLAN_LOCAL6
	}
	if learning {
		learn[0] = 1
	}
	return n.change(tunnel, nl.NewRtAttr(kind, local.AsSlice()), nl.NewRtAttr(nl.IFLA_VXLAN_LEARNING, learn))
}

// Floods lists the peers to which a tunnel copies broadcasts, and the peers for which AddFlood was called.
func (n *Namespace) Floods(tunnel netlink.Link) (all, ours []netip.Addr, err error) {
	entries, err := n.forwarding(tunnel)
	for _, entry := range entries {
		if bytes.Equal(entry.HardwareAddr, floodMAC) {
			all = append(all, Addr(entry.IP))
		} else if bytes.Equal(entry.HardwareAddr, recordMAC) {
			ours = append(ours, Addr(entry.IP))
		}
	}
	return all, ours, err
}

// AddFlood makes the tunnel copy broadcasts to peer.
func (n *Namespace) AddFlood(tunnel netlink.Link, peer netip.Addr) error {
	if err := n.NeighAppend(forwardingEntry(tunnel, recordMAC, peer)); err != nil {
		return err
	}
	return n.NeighAppend(forwardingEntry(tunnel, floodMAC, peer))
}

// RemoveFlood undoes AddFlood, and forgets what the tunnel learnt from peer.
func (n *Namespace) RemoveFlood(tunnel netlink.Link, peer netip.Addr) error {
	entries, err := n.forwarding(tunnel)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		learnt := entry.State&(netlink.NUD_PERMANENT|netlink.NUD_NOARP) == 0 && entry.Flags&netlink.NTF_EXT_LEARNED == 0
		if Addr(entry.IP) != peer || !learnt && !bytes.Equal(entry.HardwareAddr, floodMAC) {
			continue
		}
		if err := n.NeighDel(forwardingEntry(tunnel, entry.HardwareAddr, peer)); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return n.NeighDel(forwardingEntry(tunnel, recordMAC, peer))
}

func (n *Namespace) forwarding(tunnel netlink.Link) ([]netlink.Neigh, error) {
	return Dump(func() ([]netlink.Neigh, error) { return n.NeighList(tunnel.Attrs().Index, unix.AF_BRIDGE) })
}

func forwardingEntry(tunnel netlink.Link, mac net.HardwareAddr, peer netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{
		LinkIndex: tunnel.Attrs().Index, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF,
		State: netlink.NUD_PERMANENT | netlink.NUD_NOARP, HardwareAddr: mac, IP: peer.AsSlice(),
	}
}
