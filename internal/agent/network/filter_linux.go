package network

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"

	fw "drover/internal/host/firewall"
	"drover/internal/host/link"
)

const (
	tableName = "drover"

	hostSet    = "hosts"     // this host and its peers
	gatewaySet = "gateways"  // the namespace's own addresses: each subnet's gateway, and the metadata service
	macSet     = "macs"      // tap and MAC
	addressSet = "addresses" // tap and address
	dhcpMeter  = "dhcp_rates"

	dhcpServerPort = 67
	dhcpClientPort = 68
	// Each tap may send this many DHCP requests, whichever server answers them.
	dhcpPerSecond, dhcpBurst = 10, 50

	bridgeFilterPriority = -200
)

var (
	noAddress = []byte{0, 0, 0, 0}
	// A bridge hands frames for these addresses straight to the host, past its prerouting hook.
	linkLocalMACs = []byte{0x01, 0x80, 0xc2, 0, 0, 0}

	fromGuest  = fw.InLink.Is([]byte(tapPrefix))
	fromTunnel = fw.InLink.Is([]byte(tunnelPrefix))
	fromUplink = fw.InLink.Is([]byte(uplinkPrefix))
	toGuest    = fw.OutLink.Is([]byte(tapPrefix))
	toTunnel   = fw.OutLink.Is([]byte(tunnelPrefix))
	toUplink   = fw.OutLink.Is([]byte(uplinkPrefix))
)

func (p *pass) writeFilter() {
	hosts := p.hosts()
	p.table(p.vpc, routerTable(p.plan, hosts))
	p.table(p.vpc, filter(p.plan, hosts))
}

// table checks or repairs the whole of one table.
func (p *pass) table(at place, want fw.Table) {
	switch {
	case p.err != nil:
	case p.repair:
		p.ok(fw.Ensure(at.File, want), "filter of VPC %s%s", p.plan.Name, at.suffix)
	default:
		if drift, err := fw.Compare(at.File, want); p.ok(err, "filter unreadable") && !drift.None() {
			p.wrong(nil, "ip table %s altered: %s%s", want.Name, cmp.Or(drift.Layout, "the host's addresses differ"), at.suffix)
		}
	}
}

// readFilter reports a fault in the rules, and leaves the members of sets to its caller.
func (p *pass) readFilter() fw.Drift {
	drift, err := fw.Compare(p.vpc.File, filter(p.plan, p.hosts()))
	if p.ok(err, "filter unreadable") && drift.Layout != "" {
		p.wrong(nil, "filter altered: %s%s", drift.Layout, p.vpc.suffix)
	}
	return drift
}

func concerns(keysBySet map[string][]string, port Port) bool {
	for _, keys := range keysBySet {
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, fw.Key(fw.LinkName(port.Tap()))) }) {
			return true
		}
	}
	return false
}

func addressKey(addr netip.Addr) string { return fw.Key(addr.AsSlice()) }

func addressesSet(name string, addresses []netip.Addr, keys ...string) fw.Set {
	for _, addr := range addresses {
		keys = append(keys, addressKey(addr))
	}
	return fw.Set{Name: name, Fields: []fw.Field{fw.SourceIP}, Members: keys}
}

// rangeSet holds tap and network for allowed sources of one length. Masking and then hashing costs a packet the
// same however many ports there are, and lets ranges overlap.
func rangeSet(bits int) string { return fmt.Sprint("sources_", bits) }

// filter is the VPC's bridge table. Subnets and ports appear only as members of sets. Whatever runs off the end of
// a chain is dropped.
func filter(v VPC, hosts []netip.Addr) fw.Table {
	if len(v.Subnets) == 0 {
		return fw.Table{Family: nftables.TableFamilyBridge, Name: tableName} // no bridge, so no table
	}
	gateways := fw.Set{Name: gatewaySet, Fields: []fw.Field{fw.SourceIP}, Members: []string{addressKey(metadataIP)}}
	for _, s := range v.Subnets {
		gateways.Members = append(gateways.Members, addressKey(s.InterfaceIP))
	}
	macs := fw.Set{Name: macSet, Fields: []fw.Field{fw.InLink, fw.SourceMAC}}
	addresses := fw.Set{Name: addressSet, Fields: []fw.Field{fw.InLink, fw.SourceIP}}
	ranges := map[int][]string{}
	for _, port := range v.Ports {
		tap := fw.LinkName(port.Tap())
		macs.Members = append(macs.Members, fw.Key(tap, port.MAC))
		addresses.Members = append(addresses.Members, fw.Key(tap, port.IP.AsSlice()))
		for _, source := range port.AllowedSources {
			if source.Addr().Is4() {
				ranges[source.Bits()] = append(ranges[source.Bits()], fw.Key(tap, source.Masked().Addr().AsSlice()))
			}
		}
	}
	if !v.bridged() {
		hosts = nil
	}
	sets := []fw.Set{gateways, macs, addresses, addressesSet(hostSet, hosts), {Name: dhcpMeter, Fields: []fw.Field{fw.InLink}, Meter: true}}
	lengths := slices.Sorted(maps.Keys(ranges))
	for _, bits := range lengths {
		sets = append(sets, fw.Set{Name: rangeSet(bits), Fields: addresses.Fields, Members: ranges[bits]})
	}
	table := fw.Table{Family: nftables.TableFamilyBridge, Name: tableName, Sets: sets, Chains: []fw.Chain{
		hooked("prerouting", nftables.ChainHookPrerouting,
			fw.When(fromGuest, fw.Goto("from_guest")),
			fw.When(fromTunnel, fw.Goto("from_outside")),
			fw.When(fromUplink, fw.Goto("from_outside"))),
		// What is meant for this host's gateway goes to no other port.
		hooked("forward", nftables.ChainHookForward,
			fw.When(fw.IPv4, fw.UDPTo(dhcpServerPort), fw.Drop),
			fw.When(fw.IPv4, fw.In(gatewaySet, fw.DestinationIP), fw.Drop),
			fw.When(fw.ARP, fw.In(gatewaySet, fw.ARPTargetIP), fw.Drop),
			fw.When(toUplink, fw.IPv4, fw.Goto("to_uplink"))),
		// The gateway serves and routes for local guests only. From other hosts it needs just their guests' ARP.
		hooked("input", nftables.ChainHookInput,
			fw.When(fw.DestinationMAC.Prefix(44).Is(linkLocalMACs), fw.Drop),
			fw.When(fromTunnel, fw.ARP, fw.Accept),
			fw.When(fromTunnel, fw.Drop),
			fw.When(fromUplink, fw.Drop)),
		hooked("output", nftables.ChainHookOutput,
			fw.When(toTunnel, fw.Goto("to_tunnel")),
			fw.When(toUplink, fw.Drop)),
		{Name: "from_guest", Rules: guestRules(lengths)},
		{Name: "from_outside", Rules: outsideRules()},
		{Name: "to_tunnel", Rules: routerRules(v)},
		{Name: "to_uplink", Rules: uplinkRules(v.AgentPorts)},
		{Name: "dhcp_client", Rules: dhcpRules()},
	}}
	if v.guarded() {
		table.Sets, table.Chains = append(table.Sets, groupSets(v)...), append(table.Chains, groupChains(v)...)
	}
	return table
}

// hooked is a chain that accepts what its rules let pass.
func hooked(name string, hook *nftables.ChainHook, rules ...fw.Rule) fw.Chain {
	return fw.Chain{Name: name, Hook: hook, Priority: bridgeFilterPriority, Rules: append(rules, fw.Accept)}
}

func guestRules(lengths []int) []fw.Rule {
	rules := []fw.Rule{
		fw.When(fw.NotIn(macSet, fw.InLink, fw.SourceMAC), fw.Drop),

		fw.When(fw.IPv4, fw.UDPFrom(dhcpServerPort), fw.Drop),
		fw.When(fw.IPv4, fw.UDPTo(dhcpClientPort), fw.Drop),
		fw.When(fw.IPv4, fw.UDPTo(dhcpServerPort), fw.Jump("dhcp_client")),
		fw.When(fw.IPv4, fw.In(addressSet, fw.InLink, fw.SourceIP), fw.Accept),
		fw.When(fw.IPv4, fw.SourceIP.Is(noAddress), fw.UDPTo(dhcpServerPort), fw.Accept),

		fw.When(fw.ARP, fw.NotIn(macSet, fw.InLink, fw.ARPSenderMAC), fw.Drop),
		fw.When(fw.ARP, fw.In(addressSet, fw.InLink, fw.ARPSenderIP), fw.Accept),
		fw.When(fw.ARP, fw.ARPSenderIP.Is(noAddress), fw.Accept),

		// However wide its allowed sources, a guest cannot pose as the gateway, or ask for another's metadata.
		fw.When(fw.IPv4, fw.DestinationIP.Is(metadataIP.AsSlice()), fw.Drop),
		fw.When(fw.IPv4, fw.In(gatewaySet, fw.SourceIP), fw.Drop),
		fw.When(fw.ARP, fw.In(gatewaySet, fw.ARPSenderIP), fw.Drop),
	}
	for _, bits := range lengths {
		rules = append(rules,
			fw.When(fw.IPv4, fw.In(rangeSet(bits), fw.InLink, fw.SourceIP.Prefix(bits)), fw.Accept),
			fw.When(fw.ARP, fw.In(rangeSet(bits), fw.InLink, fw.ARPSenderIP.Prefix(bits)), fw.Accept))
	}
	return rules
}

func dhcpRules() []fw.Rule {
	return []fw.Rule{
		fw.When(fw.InLink.Faster(dhcpMeter, dhcpPerSecond, dhcpBurst), fw.Drop),
		fw.When(fw.In(macSet, fw.InLink, fw.DHCPClientMAC), fw.Return),
		// A request too short to name its client is dropped too: the name could be in a later fragment.
		fw.Drop,
	}
}

func outsideRules() []fw.Rule {
	return []fw.Rule{
		fw.When(fw.IPv4, fw.UDPTo(dhcpClientPort), fw.Drop),
		fw.When(fw.IPv4, fw.NotIn(gatewaySet, fw.SourceIP), fw.NotIn(gatewaySet, fw.DestinationIP), fw.Accept),
		fw.When(fw.ARP, fw.NotIn(gatewaySet, fw.ARPSenderIP), fw.NotIn(gatewaySet, fw.ARPTargetIP), fw.Accept),
	}
}

// uplinkRules keep a guest on the host's bridge away from the agents and from every tunnel.
// Otherwise it is a machine on that network like any other.
func uplinkRules(agentPorts []uint16) []fw.Rule {
	rules := []fw.Rule{
		fw.When(fw.DestinationIP.Within(linkLocal), fw.Drop),
		fw.When(fw.UDPTo(link.VXLANPort), fw.Drop),
	}
	for _, port := range agentPorts {
		rules = append(rules, fw.When(fw.In(hostSet, fw.DestinationIP), fw.TCPTo(port), fw.Drop))
	}
	return append(rules, fw.Accept)
}

// routerRules let the gateway deliver to guests on other hosts. Those hosts have the same gateway and would keep
// the answer to its ARP request, so the request leaves as a probe, from no address and from this host's own MAC.
func routerRules(v VPC) []fw.Rule {
	asRouter := fw.SourceMAC.Rewrite(v.routerMAC())
	return []fw.Rule{
		fw.When(fw.IPv4, fw.NotIn(gatewaySet, fw.SourceIP), asRouter, fw.Accept),
		fw.When(fw.ARP, asRouter, fw.ARPSenderMAC.Rewrite(v.routerMAC()), fw.ARPSenderIP.Rewrite(noAddress), fw.Accept),
	}
}
