package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/link"
)

// A namespace that died without us gives up its VNIs a little later.
const vniPatience = 2 * time.Second

// underlay is how a tunnel travels between hosts.
type underlay struct {
	parent int
	// local is 0.0.0.0 when the routes decide.
	local netip.Addr
	peers []netip.Addr
}

// tunnel keeps the subnet's VXLAN device, which lives in the VPC's namespace and has its socket in the host's.
func (p *pass) tunnel(s Subnet, bridge netlink.Link) {
	under, ok := p.underlay(s)
	if !ok {
		return
	}
	create := func() error { return p.addTunnel(s, under) }
	tunnel, ok := p.own(p.vpc, s.tunnel(), create).(*netlink.Vxlan)
	if !ok {
		return
	}
	local := link.Addr(tunnel.SrcAddr)
	if !local.IsValid() {
		local = netip.IPv4Unspecified()
	}
	if tunnel.VxlanId != s.VNI || tunnel.Port != link.VXLANPort || tunnel.VtepDevIndex != under.parent || local.Is6() != under.local.Is6() {
		if p.wrong(func() error { return p.vpc.LinkDel(tunnel) }, "interface %s has the wrong VNI, port or underlay%s", s.tunnel(), p.vpc.suffix) {
			p.tunnel(s, bridge)
		}
		return
	}
	if local != under.local || tunnel.Learning != under.learning() {
		p.wrong(func() error { return p.vpc.Retune(tunnel, under.local, under.learning()) },
			"interface %s has the wrong source address or learning mode%s", s.tunnel(), p.vpc.suffix)
	}
	p.configure(p.vpc, tunnel, device{alias: s.alias(p.plan), mtu: s.MTU, mac: p.plan.routerMAC(), master: bridge})
	p.floods(tunnel, under.peers)
}

// learning is off without peers, when the forwarding table is a routing daemon's to fill.
func (u underlay) learning() bool { return len(u.peers) > 0 }

func (p *pass) addTunnel(s Subnet, under underlay) error {
	attrs := link.Attrs(s.tunnel(), s.MTU, p.plan.routerMAC())
	attrs.Namespace = netlink.NsFd(p.vpc.File.Fd())
	for deadline := time.Now().Add(vniPatience); ; time.Sleep(20 * time.Millisecond) {
		err := p.host.LinkAdd(&netlink.Vxlan{
			LinkAttrs: attrs, VxlanId: s.VNI, Port: link.VXLANPort,
			VtepDevIndex: under.parent, SrcAddr: under.local.AsSlice(), Learning: under.learning(),
		})
		if !errors.Is(err, unix.EEXIST) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another VXLAN device on this host uses VNI %d; choose another", s.VNI)
		}
	}
}

func (p *pass) floods(tunnel netlink.Link, peers []netip.Addr) {
	name := tunnel.Attrs().Name
	all, ours, err := p.vpc.Floods(tunnel)
	if !p.ok(err, "listing the peers of %s", name) {
		return
	}
	for _, peer := range peers {
		if !slices.Contains(all, peer) {
			p.wrong(func() error { return p.vpc.AddFlood(tunnel, peer) }, "interface %s does not flood to peer %s%s", name, peer, p.vpc.suffix)
		}
	}
	for _, peer := range ours {
		if !slices.Contains(peers, peer) {
			p.wrong(func() error { return p.vpc.RemoveFlood(tunnel, peer) }, "interface %s floods to former peer %s%s", name, peer, p.vpc.suffix)
		}
	}
}

func (p *pass) underlay(s Subnet) (underlay, bool) {
	peers, err := remotePeers(p.host.Namespace, p.plan.Peers)
	if !p.ok(err, "peers of VPC %s", p.plan.Name) {
		return underlay{}, false
	}
	under := underlay{peers: peers, local: netip.IPv4Unspecified()}
	var uplink netlink.Link
	if s.Uplink != "" {
		if uplink = p.hostLink(s.Uplink); uplink == nil {
			return under, false
		}
		// Routing daemons keep the tunnel's address on lo, through which nothing can be sent.
		if uplink.Attrs().Flags&net.FlagLoopback == 0 {
			under.parent = uplink.Attrs().Index
		}
	}
	source, err := sourceAddress(p.host.Namespace, uplink, p.plan.Peers)
	if source.IsValid() {
		under.local = source
	}
	return under, p.ok(err, "choosing the source address of %s", s.tunnel())
}
