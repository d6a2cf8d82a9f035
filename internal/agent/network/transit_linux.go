package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"drover/internal/host/link"
)

// EnsureOutside makes, repairs or removes the VPC's way through the host: its NAT and its mappings.
func (h *Host) EnsureOutside(v VPC) error {
	return h.ensure(v, func(p *pass) {
		h.gate.Lock()
		defer h.gate.Unlock()
		if p.outside(); !v.hasTransit() {
			p.closeGate()
		}
	})
}

// CheckOutside lists what EnsureOutside would repair.
func (h *Host) CheckOutside(v VPC) []string {
	if !v.hasTransit() {
		return nil // CheckVPC finds what is left of one
	}
	return h.check(v, "netns "+v.Name+" missing", (*pass).outside)
}

// removeOutside works whether or not the VPC still has a namespace.
func (h *Host) removeOutside(v VPC) error {
	host, err := h.openHome()
	if err != nil {
		return err
	}
	defer host.Close()
	h.gate.Lock()
	defer h.gate.Unlock()
	p := &pass{plan: VPC{ID: v.ID, Name: v.Name}, repair: true, host: place{host, " (host)"}}
	p.outside()
	p.closeGate()
	return p.err
}

// HostAddresses are the host's own IPv4 addresses, without floating IPs.
func (h *Host) HostAddresses() ([]netip.Addr, error) { return ask(h, hostAddresses) }

func (p *pass) outside() {
	v := p.plan
	if !v.hasTransit() {
		p.table(p.host, mappingTable(v))
		if outer, err := p.host.Own(v.transitLink()); err == nil {
			p.transitRoutes(outer)
			p.wrong(func() error { return p.host.Remove(v.transitLink()) }, "interface %s is no longer needed%s", v.transitLink(), p.host.suffix)
		}
		return
	}
	p.openGate()
	inner, outer := p.transitPair()
	if outer == nil {
		return
	}
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		p.sysctlAt(p.host, "net/ipv6/conf/"+v.transitLink()+"/disable_ipv6", "1")
	}
	p.sysctlAt(p.host, "net/ipv4/conf/"+v.transitLink()+"/forwarding", "1")
	// With one MAC at both ends and no ARP, neither end needs an address.
	both := device{alias: v.mark(), mtu: ethernetMTU, mac: v.transitMAC(), noARP: true}
	p.configure(p.vpc, inner, both)
	p.configure(p.host, outer, both)
	p.defaultRoute(inner)
	p.table(p.host, mappingTable(v))
	p.transitRoutes(outer)
	p.floatingAddresses(outer)
	if !p.repair {
		p.table(p.vpc, routerTable(v, p.hosts()))
	}
}

func (p *pass) transitPair() (inner, outer netlink.Link) {
	v := p.plan
	create := func() error {
		if err := p.host.Remove(v.transitLink()); err != nil {
			return err
		}
		veth := netlink.NewVeth(link.Attrs(v.transitLink(), ethernetMTU, v.transitMAC()))
		veth.PeerName, veth.PeerNamespace = v.exitLink(), netlink.NsFd(p.vpc.File.Fd())
		return p.host.LinkAdd(veth)
	}
	inner, err := p.vpc.Find(v.exitLink())
	if errors.Is(err, link.ErrNotFound) {
		if !p.wrong(create, "interface %s not found%s", v.exitLink(), p.vpc.suffix) {
			return nil, nil
		}
		inner, err = p.vpc.Find(v.exitLink())
	}
	if !p.ok(err, "reading interface %s", v.exitLink()) {
		return nil, nil
	}
	return inner, p.own(p.host, v.transitLink(), create)
}

func (p *pass) routesVia(at place, l netlink.Link) []netlink.Route {
	routes, err := link.Dump(func() ([]netlink.Route, error) { return at.RouteList(l, netlink.FAMILY_V4) })
	p.ok(err, "listing the routes of %s", l.Attrs().Name)
	return routes
}

// defaultRoute names a next hop that nobody holds, or each destination would cost a neighbour entry.
func (p *pass) defaultRoute(inner netlink.Link) {
	want := &netlink.Route{LinkIndex: inner.Attrs().Index, Gw: TransitRange.Addr().AsSlice(), Flags: int(netlink.FLAG_ONLINK)}
	if !slices.ContainsFunc(p.routesVia(p.vpc, inner), func(r netlink.Route) bool { return link.Prefix(r.Dst).Bits() <= 0 && r.Gw.Equal(want.Gw) }) {
		p.wrong(func() error { return p.vpc.RouteReplace(want) }, "default route missing%s", p.vpc.suffix)
	}
}

func (p *pass) transitRoutes(outer netlink.Link) {
	want := p.plan.transitAddresses()
	for _, route := range p.routesVia(p.host, outer) {
		to := link.Prefix(route.Dst)
		if i := slices.Index(want, to.Addr()); i >= 0 && to.IsSingleIP() {
			want = slices.Delete(want, i, i+1)
			continue
		}
		route.Flags = 0 // the kernel reports some that it does not take
		p.wrong(func() error { return errors.Join(p.host.RouteDel(&route), p.forgetFlows(to.Addr())) }, "stray route to %s%s", to, p.host.suffix)
	}
	for _, to := range want {
		route := &netlink.Route{LinkIndex: outer.Attrs().Index, Dst: single(to), Scope: netlink.SCOPE_LINK}
		p.wrong(func() error {
			if err := p.evict(to); err != nil {
				return err
			}
			return errors.Join(p.forgetFlows(to), p.host.RouteReplace(route))
		}, "route to %s missing%s", to, p.host.suffix)
	}
}

// evict cuts off a VPC that still has the transit address, as one can after a restore from a backup.
// Its forwards and floating IPs would otherwise lead to the address's next holder.
func (p *pass) evict(transit netip.Addr) error {
	routes, err := link.Dump(func() ([]netlink.Route, error) {
		return p.host.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Dst: single(transit)}, netlink.RT_FILTER_DST)
	})
	if err != nil || len(routes) == 0 {
		return err
	}
	holder, err := p.host.LinkByIndex(routes[0].LinkIndex)
	if err != nil || !isTransit(holder) {
		return err
	}
	id := strings.TrimPrefix(holder.Attrs().Name, transitPrefix)
	other := &pass{plan: VPC{ID: id, Name: id}, repair: true, host: p.host}
	other.outside()
	return other.err
}

// forgetFlows ends the connections of a transit address that comes or goes, so that none passes to its next holder.
// A client that was already sending to a new forward would also keep missing it for as long as it went on.
func (p *pass) forgetFlows(transit netip.Addr) error {
	through := func(flow *netlink.ConntrackFlow) bool {
		ends := []net.IP{flow.Forward.SrcIP, flow.Forward.DstIP, flow.Reverse.SrcIP, flow.Reverse.DstIP}
		return slices.ContainsFunc(ends, func(ip net.IP) bool { return link.Addr(ip) == transit })
	}
	own, err := hostAddresses(p.host.Namespace)
	i := slices.IndexFunc(p.plan.Mappings, func(m Mapping) bool { return m.Transit == transit })
	err = errors.Join(err, p.host.ForgetFlows(func(flow *netlink.ConntrackFlow) bool {
		return through(flow) || i >= 0 && p.plan.Mappings[i].catches(flow.Forward, own)
	}))
	if p.vpc.Namespace != nil {
		err = errors.Join(err, p.vpc.ForgetFlows(through))
	}
	return err
}

func (m Mapping) catches(flow netlink.IPTuple, own []netip.Addr) bool {
	to := link.Addr(flow.DstIP)
	return (to == m.Address || !m.Address.IsValid() && slices.Contains(own, to)) &&
		(m.Floating() || flow.Protocol == uint8(m.Protocol) && flow.DstPort == m.Port)
}

// floatingAddresses live on our own link, and go with it. Linux answers ARP for them on any link.
func (p *pass) floatingAddresses(outer netlink.Link) {
	have, err := p.host.Addresses(outer, netlink.FAMILY_V4)
	if !p.ok(err, "listing the addresses of %s", outer.Attrs().Name) {
		return
	}
	for _, m := range p.plan.Mappings {
		if !m.Floating() {
			continue
		}
		if i := slices.Index(have, netip.PrefixFrom(m.Address, 32)); i >= 0 {
			have = slices.Delete(have, i, i+1)
			continue
		}
		p.wrong(func() error {
			return errors.Join(p.host.Announce(m.Address), p.host.AddrReplace(outer, &netlink.Addr{IPNet: single(m.Address)}))
		}, "floating IP %s missing%s", m.Address, p.host.suffix)
	}
	for _, stray := range have {
		p.wrong(func() error { return p.host.AddrDel(outer, &netlink.Addr{IPNet: link.IPNet(stray)}) },
			"interface %s has stray address %s%s", outer.Attrs().Name, stray, p.host.suffix)
	}
	// A link that loses its last address loses its routes too.
	if p.repair && len(have) > 0 {
		p.transitRoutes(outer)
	}
}

func single(addr netip.Addr) *net.IPNet { return link.IPNet(netip.PrefixFrom(addr, addr.BitLen())) }

func hostAddresses(host *link.Namespace) ([]netip.Addr, error) {
	all, err := link.Dump(func() ([]netlink.Addr, error) { return host.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("listing the host's addresses: %w", err)
	}
	var own []netip.Addr
	for _, address := range all {
		if !strings.HasPrefix(address.Label, transitPrefix) {
			own = append(own, link.Addr(address.IP))
		}
	}
	return own, nil
}

// hosts are the addresses that no guest may connect to: this host's, and its peers'.
func (p *pass) hosts() []netip.Addr {
	if !p.plan.hasTransit() && !p.plan.bridged() {
		return nil
	}
	own, err := hostAddresses(p.host.Namespace)
	p.ok(err, "filter of VPC %s", p.plan.Name)
	return slices.DeleteFunc(append(own, p.plan.Peers...), netip.Addr.Is6)
}
