package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"drover/internal/host/link"
)

// EnsureSubnet makes or repairs the subnet's bridge and its way out, and what those need of the VPC.
func (h *Host) EnsureSubnet(v VPC, s Subnet) error {
	if _, err := v.subnet(s.ID); err != nil {
		return err
	}
	return h.ensure(v, func(p *pass) { p.mendSubnet(s) })
}

// CheckSubnet lists what is wrong with the subnet.
func (h *Host) CheckSubnet(v VPC, s Subnet) []string {
	return h.check(v, "netns "+v.Name+" missing", func(p *pass) {
		p.subnet(s)
		if slices.Contains(p.readFilter().Missing[gatewaySet], addressKey(s.InterfaceIP)) {
			p.wrong(nil, "filter does not protect gateway %s%s", s.InterfaceIP, p.vpc.suffix)
		}
	})
}

// RemoveSubnet removes the subnet's links. Its VNI is free on return.
func (h *Host) RemoveSubnet(v VPC, s Subnet) error {
	host, err := h.openHome()
	if err != nil {
		return err
	}
	defer host.Close()
	if err := host.Remove(s.hostEnd()); err != nil {
		return err
	}
	return h.ifPresent(v, func(p *pass) {
		p.ok(p.removeSubnet(s), "removing subnet %s", s.Name)
		p.writeFilter()
	})
}

// straySubnets are left by a restore from a backup. They would keep a later subnet from its VNI and its route.
func (p *pass) straySubnets() {
	links, err := link.Dump(p.vpc.LinkList)
	p.ok(err, "listing the links of VPC %s", p.plan.Name)
	for _, l := range links {
		id, isBridge := strings.CutPrefix(l.Attrs().Name, bridgePrefix)
		if _, err := p.plan.subnet(id); err == nil || !isBridge || l.Attrs().Group != link.Group {
			continue
		}
		s := Subnet{ID: id}
		p.wrong(func() error { return p.removeSubnet(s) }, "interface %s belongs to no subnet%s", s.Bridge(), p.vpc.suffix)
	}
}

// removeSubnet takes the bridge last, since by that the rest is found.
func (p *pass) removeSubnet(s Subnet) error {
	if err := errors.Join(p.host.Remove(s.hostEnd()), p.vpc.Remove(s.tunnel())); err != nil {
		return err
	}
	return p.vpc.Remove(s.Bridge())
}

func (v VPC) subnet(id string) (Subnet, error) {
	i := slices.IndexFunc(v.Subnets, func(s Subnet) bool { return s.ID == id })
	if i < 0 {
		return Subnet{}, fmt.Errorf("subnet %s is not in the plan of VPC %s", id, v.Name)
	}
	return v.Subnets[i], nil
}

// mendSubnet also revisits the subnet's taps, since mending a bridge can cost it its ports and neighbours.
func (p *pass) mendSubnet(s Subnet) {
	before := len(p.problems)
	if p.subnet(s); len(p.problems) == before {
		return
	}
	for _, port := range p.plan.Ports {
		if _, err := p.vpc.Own(port.Tap()); err == nil && port.SubnetID == s.ID {
			p.port(s, port)
		}
	}
}

func (p *pass) subnet(s Subnet) {
	wayOut := map[Mode]func(Subnet, netlink.Link){VXLAN: p.tunnel, Bridged: p.uplink, PublicIP: p.uplink}[s.Mode]
	if wayOut == nil {
		p.err = fmt.Errorf("unknown mode %q", s.Mode)
		return
	}
	bridge := p.own(p.vpc, s.Bridge(), func() error {
		return p.vpc.LinkAdd(&netlink.Bridge{LinkAttrs: link.Attrs(s.Bridge(), s.MTU, s.gatewayMAC()), MulticastSnooping: new(false)})
	})
	if bridge == nil {
		return
	}
	p.gateway(s, bridge)
	before := len(p.problems)
	wayOut(s, bridge)
	if p.repair && len(p.problems) > before {
		// A bridge's MTU follows its ports as they come and go.
		if bridge, err := p.vpc.Own(s.Bridge()); p.ok(err, "reading interface %s", s.Bridge()) {
			p.configure(p.vpc, bridge, device{alias: s.alias(p.plan), mtu: s.MTU})
		}
	}
}

func (p *pass) gateway(s Subnet, bridge netlink.Link) {
	// A bridge would otherwise take in frames sent to LLDP's address, and learn from them, past every filter hook.
	if forwards, err := p.vpc.ForwardsLLDP(bridge); p.ok(err, "reading interface %s", s.Bridge()) && !forwards {
		p.wrong(func() error { return p.vpc.ForwardLLDP(bridge) }, "interface %s does not filter LLDP frames%s", s.Bridge(), p.vpc.suffix)
	}
	// There is no route back to a guest's allowed sources, and the filter has checked them already.
	p.sysctl("net/ipv4/conf/"+s.Bridge()+"/rp_filter", "0")
	// DHCP clients read raw frames, and discard one whose checksum was left for hardware to finish.
	if on, err := p.vpc.ChecksumOffload(s.Bridge()); p.ok(err, "reading the offloads of %s", s.Bridge()) && on {
		p.wrong(func() error { return p.vpc.DisableChecksumOffload(s.Bridge()) }, "interface %s offloads checksums%s", s.Bridge(), p.vpc.suffix)
	}
	p.configure(p.vpc, bridge, device{alias: s.alias(p.plan), mtu: s.MTU, mac: s.gatewayMAC()})
	p.address(bridge, netip.PrefixFrom(s.InterfaceIP, s.CIDR.Bits()), true)

	want := &netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: link.IPNet(s.CIDR.Masked()), Scope: netlink.SCOPE_LINK, Src: s.InterfaceIP.AsSlice()}
	routes, err := link.Dump(func() ([]netlink.Route, error) {
		return p.vpc.RouteListFiltered(netlink.FAMILY_V4, want, netlink.RT_FILTER_OIF|netlink.RT_FILTER_DST)
	})
	if p.ok(err, "listing routes") && len(routes) == 0 {
		p.wrong(func() error { return p.vpc.RouteReplace(want) }, "route to %s missing%s", s.CIDR, p.vpc.suffix)
	}
}
