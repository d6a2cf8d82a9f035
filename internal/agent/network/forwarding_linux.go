package network

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	fw "drover/internal/host/firewall"
	"drover/internal/host/link"
)

const (
	ipForward       = "net/ipv4/ip_forward"
	acceptRedirects = "net/ipv4/conf/all/accept_redirects"

	// fenceProtocol marks our routing rules.
	fenceProtocol = 213
	fenceStart    = 10
)

// fence is the routing rules that keep a host, on which we turned forwarding on, from forwarding for anyone else.
// They are also the record that we did. Unlike a firewall chain, they spare bridged frames and outlast a flushed ruleset.
func fence() []*netlink.Rule {
	rules := make([]*netlink.Rule, 5)
	for i := range rules {
		rules[i] = netlink.NewRule()
		rules[i].Family, rules[i].Protocol, rules[i].Priority = netlink.FAMILY_V4, fenceProtocol, fenceStart+i
	}
	own, from, to, others, past := rules[0], rules[1], rules[2], rules[3], rules[4]
	own.IifName, from.Src, to.Dst = "lo", link.IPNet(TransitRange), link.IPNet(TransitRange)
	own.Goto, from.Goto, to.Goto = past.Priority, past.Priority, past.Priority
	others.Type, past.Type = unix.FR_ACT_BLACKHOLE, unix.FR_ACT_NOP
	// Made in this order and removed in reverse, they never stop the host's own packets.
	return []*netlink.Rule{past, own, from, to, others}
}

func (p *pass) fenceParts() (present, absent []*netlink.Rule) {
	have, err := link.Dump(func() ([]netlink.Rule, error) { return p.host.RuleList(netlink.FAMILY_V4) })
	// A kernel without policy routing has no rules.
	if !errors.Is(err, unix.EOPNOTSUPP) {
		p.ok(err, "listing the host's routing rules")
	}
	for _, rule := range fence() {
		if slices.ContainsFunc(have, func(r netlink.Rule) bool { return r.Protocol == fenceProtocol && r.Priority == rule.Priority }) {
			present = append(present, rule)
		} else {
			absent = append(absent, rule)
		}
	}
	return present, absent
}

// openGate prepares the host to carry VPCs' packets.
func (p *pass) openGate() {
	forwarding, err := p.host.Sysctl(ipForward)
	present, absent := p.fenceParts()
	if p.ok(err, "reading a sysctl") && forwarding == "0" && present == nil {
		p.ok(p.checkNoLinkForwards(), "turning the host's forwarding on")
	}
	p.table(p.host, gateTable())
	if forwarding != "0" && present == nil {
		return
	}
	for _, rule := range absent {
		p.wrong(func() error { return p.host.RuleAdd(rule) }, "routing rule %d missing%s", rule.Priority, p.host.suffix)
	}
	if forwarding == "0" {
		p.wrong(func() error { return p.setForwarding("1") }, "sysctl net.ipv4.ip_forward is 0, not 1%s", p.host.suffix)
	}
}

// checkNoLinkForwards spares a host that forwards on some links only. The fence would stop that, and closeGate forget it.
func (p *pass) checkNoLinkForwards() error {
	links, err := link.Dump(p.host.LinkList)
	for _, l := range links {
		// A link that has gone meanwhile, or has no IPv4, does not forward.
		if on, _ := p.host.Sysctl("net/ipv4/conf/" + l.Attrs().Name + "/forwarding"); on == "1" && !isTransit(l) {
			return fmt.Errorf("interface %s forwards while net.ipv4.ip_forward is 0, and would be cut off; set ip_forward to 1 yourself", l.Attrs().Name)
		}
	}
	return err
}

// closeGate undoes openGate once no VPC has a transit link.
func (p *pass) closeGate() {
	none := fw.Table{Family: gateTable().Family, Name: tableName}
	drift, err := fw.Compare(p.host.File, none)
	present, _ := p.fenceParts()
	if !p.ok(err, "reading the host's firewall") || drift.None() && present == nil {
		return
	}
	links, err := link.Dump(p.host.LinkList)
	if !p.ok(err, "listing the host's links") || slices.ContainsFunc(links, isTransit) {
		return
	}
	if present != nil && !p.ok(p.setForwarding("0"), "turning the host's forwarding off again") {
		return
	}
	for _, rule := range slices.Backward(present) {
		if !p.ok(p.host.RuleDel(rule), "removing routing rule %d", rule.Priority) {
			return
		}
	}
	p.table(p.host, none)
}

func isTransit(l netlink.Link) bool {
	return l.Attrs().Group == link.Group && strings.HasPrefix(l.Attrs().Name, transitPrefix)
}

// setForwarding keeps a setting that the kernel resets along with it.
func (p *pass) setForwarding(value string) error {
	redirects, err := p.host.Sysctl(acceptRedirects)
	if err != nil {
		return err
	}
	return errors.Join(p.host.SetSysctl(ipForward, value), p.host.SetSysctl(acceptRedirects, redirects))
}
