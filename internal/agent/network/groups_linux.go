package network

import (
	"errors"
	"os"
	"slices"

	"github.com/google/nftables"

	fw "drover/internal/host/firewall"
)

// Only the bridge family knows a packet's tap, and only the ip family knows its connection. So the ip table marks
// each packet, and the bridge table judges it. With no mark, nothing passes as an answer.
const (
	markReply = iota + 1
	markRelated

	unguardedSet = "unguarded" // the taps that have no group

	bridgeCallsIP = "net/bridge/bridge-nf-call-iptables"
)

// GroupsUsable says why this kernel cannot enforce security groups, if it cannot.
func GroupsUsable() error {
	if _, err := os.Stat("/proc/sys/" + bridgeCallsIP); err != nil {
		return errors.New("security groups need the kernel module br_netfilter: run `modprobe br_netfilter`, and have it loaded at boot")
	}
	return nil
}

func (v VPC) guarded() bool {
	return len(v.Groups) > 0 || slices.ContainsFunc(v.Ports, func(port Port) bool { return len(port.Groups) > 0 })
}

func (g Group) tapSet() string      { return "taps_" + g.Name }
func memberSet(group string) string { return "members_" + group }

func markingChain() fw.Chain {
	return fw.Chain{Name: "marks", Hook: nftables.ChainHookPrerouting, Priority: *nftables.ChainPriorityMangle, Rules: []fw.Rule{
		fw.When(fw.Related, fw.SetMark(markRelated), fw.Accept),
		fw.When(fw.Reply, fw.SetMark(markReply), fw.Accept),
		fw.When(fw.SetMark(0), fw.Accept),
	}}
}

func groupSets(v VPC) []fw.Set {
	unguarded := fw.Set{Name: unguardedSet, Fields: []fw.Field{fw.InLink}}
	taps, members := map[string][]string{}, map[string][]string{}
	for _, port := range v.Ports {
		tap := fw.Key(fw.LinkName(port.Tap()))
		if len(port.Groups) == 0 {
			unguarded.Members = append(unguarded.Members, tap)
		}
		for _, group := range port.Groups {
			taps[group], members[group] = append(taps[group], tap), append(members[group], addressKey(port.IP))
		}
	}
	sets := []fw.Set{unguarded}
	for _, g := range v.Groups {
		sets = append(sets,
			fw.Set{Name: g.tapSet(), Fields: unguarded.Fields, Members: taps[g.Name]},
			addressesSet(memberSet(g.Name), g.RemoteMembers, members[g.Name]...))
	}
	return sets
}

// side is a guest as the sender of a packet, or as its receiver.
type side struct {
	name      string
	tap, peer fw.Field
	// opening judges the packets of whoever opened the connection, and answering those of the other end.
	opening, answering func(Group) []GroupRule
}

func ingressOf(g Group) []GroupRule { return g.Ingress }
func egressOf(g Group) []GroupRule  { return g.Egress }

var (
	sender   = side{"sent", fw.InLink, fw.DestinationIP, egressOf, ingressOf}
	receiver = side{"received", fw.OutLink, fw.SourceIP, ingressOf, egressOf}
)

func groupChains(v VPC) []fw.Chain {
	sent, received := fw.When(fromGuest, fw.Goto(sender.name)), fw.When(toGuest, fw.Goto(receiver.name))
	return slices.Concat([]fw.Chain{
		hooked("groups_input", nftables.ChainHookInput,
			fw.When(fw.IPv4, fw.In(gatewaySet, fw.DestinationIP), fw.Accept),
			fw.When(fw.IPv4, fw.DestinationIP.Is([]byte{255, 255, 255, 255}), fw.UDPTo(dhcpServerPort), fw.Accept),
			sent),
		hooked("groups_forward_from", nftables.ChainHookForward, sent),
		hooked("groups_forward_to", nftables.ChainHookForward, received),
		hooked("groups_output", nftables.ChainHookOutput,
			fw.When(fw.IPv4, fw.In(gatewaySet, fw.SourceIP), fw.Accept),
			// The gateway has split the packet already, and only its first piece has the ports.
			fw.When(fw.IPv4, fw.LaterFragment, fw.Accept),
			received),
	}, sender.chains(v), receiver.chains(v))
}

// chains hold an answer to the rule that admitted its connection, so that removing the rule ends the connection.
func (s side) chains(v VPC) []fw.Chain {
	answers := fw.Chain{Name: s.name + "_answers"}
	entry := fw.Chain{Name: s.name, Rules: []fw.Rule{
		fw.When(fw.In(unguardedSet, s.tap), fw.Accept),
		fw.When(fw.ARP, fw.Accept),
		fw.When(fw.Marked(markRelated), fw.Accept),
		fw.When(fw.Marked(markReply), fw.Goto(answers.Name)),
	}}
	var chains []fw.Chain
	for _, g := range v.Groups {
		opening := fw.Chain{Name: s.name + "_by_" + g.Name, Rules: s.rules(v, s.opening(g), fw.DestinationPort)}
		answering := fw.Chain{Name: answers.Name + "_by_" + g.Name, Rules: s.rules(v, s.answering(g), fw.SourcePort)}
		entry.Rules = append(entry.Rules, fw.When(fw.In(g.tapSet(), s.tap), fw.Jump(opening.Name)))
		answers.Rules = append(answers.Rules, fw.When(fw.In(g.tapSet(), s.tap), fw.Jump(answering.Name)))
		chains = append(chains, opening, answering)
	}
	return append(chains, entry, answers)
}

func (s side) rules(v VPC, allowed []GroupRule, port fw.Field) (rules []fw.Rule) {
	for _, r := range allowed {
		var rule fw.Rule
		switch {
		case r.Group == "":
			rule = fw.When(fw.IPv4, s.peer.Within(r.CIDR))
		case slices.ContainsFunc(v.Groups, func(g Group) bool { return g.Name == r.Group }):
			rule = fw.When(fw.IPv4, fw.In(memberSet(r.Group), s.peer))
		default:
			continue
		}
		if r.Protocol != AnyProtocol {
			rule = fw.When(rule, fw.Protocol(uint8(r.Protocol)))
		}
		if r.LastPort != 0 {
			rule = fw.When(rule, port.Between(r.FirstPort, r.LastPort))
		}
		rules = append(rules, fw.When(rule, fw.Accept))
	}
	return rules
}
