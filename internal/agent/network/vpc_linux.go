package network

import (
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"drover/internal/host/link"
	"drover/internal/host/netns"
)

// EnsureVPC makes or repairs the VPC's namespace and filter, and removes the links of subnets that the plan lacks.
func (h *Host) EnsureVPC(v VPC) error { return h.ensure(v, (*pass).straySubnets) }

// CheckVPC lists what EnsureVPC would repair, leaving to CheckSubnet and CheckPort what the filter lacks for them.
func (h *Host) CheckVPC(v VPC) []string {
	return h.check(v, "netns missing", func(p *pass) {
		p.namespace()
		p.straySubnets()
		drift := p.readFilter()
		if len(drift.Extra) > 0 {
			p.wrong(nil, "filter has entries that belong to no subnet or VM%s", p.vpc.suffix)
		}
		for _, set := range slices.Sorted(maps.Keys(drift.Missing)) {
			if set == hostSet || strings.HasPrefix(set, memberSet("")) {
				p.wrong(nil, "filter lacks addresses in set %s%s", set, p.vpc.suffix)
			}
		}
		// CheckOutside covers these for a VPC that has a way out.
		if !v.hasTransit() {
			p.table(p.vpc, routerTable(v, nil))
			p.outside()
		}
	})
}

// RemoveVPC removes the namespace and all our links in it. It leaves alone anything else that has the VPC's name.
func (h *Host) RemoveVPC(v VPC) error {
	if err := h.removeOutside(v); err != nil {
		return err
	}
	// The kernel would delete the links too, but later, and not while a process lives in the namespace.
	err := h.ifPresent(v, func(p *pass) {
		links, err := link.Dump(p.vpc.LinkList)
		p.ok(err, "listing the links of VPC %s", v.Name)
		for _, l := range links {
			if id, ok := strings.CutPrefix(l.Attrs().Name, uplinkPrefix); ok {
				p.ok(p.host.Remove(Subnet{ID: id}.hostEnd()), "removing VPC %s", v.Name)
			}
			p.ok(p.vpc.Remove(l.Attrs().Name), "removing VPC %s", v.Name)
		}
	})
	if err != nil {
		return err
	}
	_, name, err := h.locate(v)
	if name == bound || name == leftover {
		err = netns.Unbind(h.dir, v.Name)
	}
	if err == nil {
		h.hold(v, nil)
	}
	return err
}

func (p *pass) namespace() {
	p.sysctl(ipForward, "1")
	// The DHCP, metadata and DNS servers listen here without privilege.
	p.sysctl("net/ipv4/ip_unprivileged_port_start", "0")
	// A port that falls out of its bridge escapes the filter. It has no address, so this drops what it receives.
	p.sysctl("net/ipv4/conf/default/rp_filter", "1")
	p.sysctl("net/ipv4/conf/all/rp_filter", "0")
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		p.sysctl("net/ipv6/conf/default/disable_ipv6", "1")
	}
	if p.plan.guarded() && GroupsUsable() == nil {
		p.sysctl(bridgeCallsIP, "1")
	}
	if lo, err := p.vpc.LinkByIndex(loopbackIndex); p.ok(err, "reading interface lo") {
		p.configure(p.vpc, lo, device{alias: p.plan.mark()})
		p.address(lo, netip.PrefixFrom(metadataIP, 32), false)
	}
}

func (p *pass) sysctl(name, want string) { p.sysctlAt(p.vpc, name, want) }

func (p *pass) sysctlAt(at place, name, want string) {
	if have, err := at.Sysctl(name); p.ok(err, "reading a sysctl") && have != want {
		p.wrong(func() error { return at.SetSysctl(name, want) }, "sysctl %s is %s, not %s%s", strings.ReplaceAll(name, "/", "."), have, want, at.suffix)
	}
}
