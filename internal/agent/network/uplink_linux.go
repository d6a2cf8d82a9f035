package network

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"

	"drover/internal/host/link"
)

// uplink joins the subnet's bridge to the host's by a veth pair.
func (p *pass) uplink(s Subnet, bridge netlink.Link) {
	hostBridge := p.hostLink(s.Uplink)
	if hostBridge == nil {
		return
	}
	if hostBridge.Type() != "bridge" {
		p.err = fmt.Errorf("interface %s is not a bridge%s; mode %s needs one to join", s.Uplink, p.host.suffix, s.Mode)
		return
	}
	// A smaller port would lower the MTU of the host's bridge.
	outerMTU := max(s.MTU, hostBridge.Attrs().MTU)
	create := func() error {
		if err := p.host.Remove(s.hostEnd()); err != nil {
			return err
		}
		veth := netlink.NewVeth(link.Attrs(s.hostEnd(), outerMTU, s.portMAC()))
		veth.PeerName, veth.PeerNamespace = s.innerEnd(), netlink.NsFd(p.vpc.File.Fd())
		if err := p.host.LinkAdd(veth); err != nil {
			return fmt.Errorf("making veth %s on the host: %w", s.hostEnd(), err)
		}
		return nil
	}

	// The host's end bears the mark for both. It may outlast a lost namespace, so look for the inner end first.
	inner, err := p.vpc.Find(s.innerEnd())
	if errors.Is(err, link.ErrNotFound) && p.wrong(create, "interface %s not found: %v%s", s.innerEnd(), err, p.vpc.suffix) {
		inner, err = p.vpc.Find(s.innerEnd())
	}
	outer := p.own(p.host, s.hostEnd(), create)
	if outer == nil || errors.Is(err, link.ErrNotFound) || !p.ok(err, "reading interface %s", s.innerEnd()) {
		return
	}
	p.configure(p.vpc, inner, device{alias: s.alias(p.plan), mtu: s.MTU, master: bridge})
	p.configure(p.host, outer, device{alias: s.alias(p.plan), mtu: outerMTU, master: hostBridge, isolated: true})
	if p.repair {
		p.vpc.AwaitCarrier(s.innerEnd())
		p.host.AwaitCarrier(s.hostEnd())
	}
}

// hostLink finds a link that the operator provides, which is never ours to make or change.
func (p *pass) hostLink(name string) netlink.Link {
	l, err := p.host.Find(name)
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("interface %s not found: %w%s", name, err, p.host.suffix)
	}
	return l
}
