package network

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"

	fw "drover/internal/host/firewall"
	"drover/internal/host/link"
)

// A packet is translated twice: in the VPC between a guest's address and a transit address, and on the host between
// that and an outside one. The host never sees a guest's address, so VPCs may have the same ones.

var (
	linkLocal = netip.MustParsePrefix("169.254.0.0/16")
	loopback  = netip.MustParsePrefix("127.0.0.0/8")

	fromHost = fw.InLink.Is([]byte(exitPrefix))
	toHost   = fw.OutLink.Is([]byte(exitPrefix))
	fromVPC  = fw.InLink.Is([]byte(transitPrefix))
	toVPC    = fw.OutLink.Is([]byte(transitPrefix))
)

// routerTable is the VPC's ip table. It has no chains, and so should not exist, unless the VPC needs it.
func routerTable(v VPC, hosts []netip.Addr) fw.Table {
	table := fw.Table{Family: nftables.TableFamilyIPv4, Name: tableName}
	if v.guarded() {
		table.Chains = append(table.Chains, markingChain())
	}
	if !v.hasTransit() {
		return table
	}
	leaving := []fw.Rule{
		fw.When(fw.DestinationIP.Within(linkLocal), fw.Drop),
		fw.When(fw.UDPTo(link.VXLANPort), fw.Drop),
		fw.When(fw.Invalid, fw.Drop),
		fw.When(fw.Reply, fw.Accept),
		fw.When(fw.Related, fw.Redirected, fw.Accept),
		fw.When(fw.DestinationIP.Within(v.CIDR), fw.Drop),
		fw.When(fw.In(hostSet, fw.DestinationIP), fw.Drop),
	}
	var arrivals, departures []fw.Rule
	for _, m := range v.Mappings {
		arrivals = append(arrivals, fw.When(fromHost, fw.DestinationIP.Is(m.Transit.AsSlice()), m.ports(), fw.DNAT(m.Guest, m.GuestPort)))
		if m.Floating() {
			fromIt := fw.SourceIP.Is(m.Guest.AsSlice())
			leaving = append(leaving, fw.When(fromIt, fw.Accept))
			departures = append(departures, fw.When(toHost, fromIt, fw.SNAT(m.Transit)))
		}
	}
	if v.NAT.IsValid() {
		leaving = append(leaving, fw.Accept)
		departures = append(departures, fw.When(toHost, fw.SNAT(v.NAT)))
	}
	table.Sets = []fw.Set{addressesSet(hostSet, hosts)}
	table.Chains = append(table.Chains,
		fw.Chain{Name: "input", Hook: nftables.ChainHookInput, Rules: []fw.Rule{
			fw.When(fromHost, fw.Reply, fw.Accept), fw.When(fromHost, fw.Drop), fw.Accept,
		}},
		fw.Chain{Name: "forward", Hook: nftables.ChainHookForward, Rules: []fw.Rule{
			fw.When(toHost, fw.Goto("leaving")), fw.When(fromHost, fw.Goto("arriving")), fw.Accept,
		}},
		fw.Chain{Name: "leaving", Rules: leaving},
		fw.Chain{Name: "arriving", Rules: invited()},
		translating("arrivals", nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest, arrivals),
		translating("departures", nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource, departures))
	return table
}

// invited lets into a VPC only answers, and what a mapping sent there.
func invited() []fw.Rule {
	return []fw.Rule{fw.When(fw.Reply, fw.Accept), fw.When(fw.Related, fw.Accept), fw.When(fw.Redirected, fw.Accept), fw.Drop}
}

func translating(name string, hook *nftables.ChainHook, priority nftables.ChainPriority, rules []fw.Rule) fw.Chain {
	return fw.Chain{Name: name, Hook: hook, Priority: priority, NAT: true, Open: true, Rules: rules}
}

func (m Mapping) ports() fw.Rule {
	if m.Floating() {
		return nil
	}
	return fw.When(fw.Protocol(uint8(m.Protocol)), fw.DestinationPort.Between(m.Port, m.Port))
}

// gateTable is the host's table for all VPCs. It judges only what has to do with a transit link or address.
func gateTable() fw.Table {
	return fw.Table{Family: nftables.TableFamilyIPv4, Name: tableName, Chains: []fw.Chain{
		{Name: "input", Hook: nftables.ChainHookInput, Open: true, Rules: []fw.Rule{
			fw.When(fromVPC, fw.Reply, fw.Accept), fw.When(fromVPC, fw.Drop),
		}},
		{Name: "forward", Hook: nftables.ChainHookForward, Open: true, Rules: []fw.Rule{
			fw.When(fromVPC, fw.Goto("from_vpc")),
			fw.When(fw.SourceIP.Within(TransitRange), fw.Drop),
			fw.When(toVPC, fw.Goto("to_vpc")),
			fw.When(fw.DestinationIP.Within(TransitRange), fw.Drop),
		}},
		{Name: "from_vpc", Rules: []fw.Rule{
			fw.When(toVPC, fw.Drop),
			fw.When(fw.DestinationIP.Within(linkLocal), fw.Drop),
			fw.When(fw.UDPTo(link.VXLANPort), fw.Drop),
			fw.When(fw.Invalid, fw.Drop),
			fw.When(fw.Reply, fw.Accept),
			// A port that another program publishes, as Docker does, is a port of the host too.
			fw.When(fw.Redirected, fw.Drop),
			fw.When(fw.SourceIP.Within(TransitRange), fw.Accept),
			fw.Drop,
		}},
		{Name: "to_vpc", Rules: invited()},
		translating("departures", nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource, []fw.Rule{fw.When(fromVPC, fw.Masquerade)}),
	}}
}

// mappingTable is the host's table for one VPC's port forwards and floating IPs.
func mappingTable(v VPC) fw.Table {
	var floating, forwards, departures []fw.Rule
	for _, m := range v.Mappings {
		to := fw.ToLocal
		if m.Address.IsValid() {
			to = fw.DestinationIP.Is(m.Address.AsSlice())
		}
		if rule := fw.When(m.ports(), to, fw.DNAT(m.Transit, 0)); m.Floating() {
			floating = append(floating, rule)
			departures = append(departures, fw.When(fromVPC, fw.SourceIP.Is(m.Transit.AsSlice()), fw.SNAT(m.Address)))
		} else {
			forwards = append(forwards, rule)
		}
	}
	table := fw.Table{Family: nftables.TableFamilyIPv4, Name: tableName + "-" + v.ID}
	addArrivals := func(name string, priority nftables.ChainPriority, rules []fw.Rule) {
		rules = slices.Concat([]fw.Rule{fw.When(fromVPC, fw.Accept), fw.When(fw.DestinationIP.Within(loopback), fw.Accept)}, rules)
		table.Chains = append(table.Chains,
			translating(name, nftables.ChainHookPrerouting, priority, rules),
			translating(name+"_from_host", nftables.ChainHookOutput, priority, rules))
	}
	// A floating IP goes before any VPC's forward on all addresses, and before masquerading.
	if floating != nil {
		addArrivals("floating", *nftables.ChainPriorityNATDest-1, floating)
		table.Chains = append(table.Chains, translating("departures", nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource-1, departures))
	}
	if forwards != nil {
		addArrivals("forwards", *nftables.ChainPriorityNATDest, forwards)
	}
	return table
}
