package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"strings"

	"drover/internal/host/link"
	"drover/internal/host/netns"
)

var sysctls = []struct {
	name, value string
	optional    bool
}{
	{name: "net/ipv4/ip_forward", value: "1"},
	// The DHCP, metadata and DNS servers listen here without privilege.
	{name: "net/ipv4/ip_unprivileged_port_start", value: "0"},
	// These are inherited from the host, and would drop what guests send from their allowed sources.
	{name: "net/ipv4/conf/all/rp_filter", value: "0"},
	{name: "net/ipv4/conf/default/rp_filter", value: "0"},
	{name: "net/ipv6/conf/default/disable_ipv6", value: "1", optional: true},
}

// EnsureVPC makes or repairs the VPC's namespace and filter.
func (h *Host) EnsureVPC(v VPC) error { return h.ensure(v, func(*pass) {}) }

// CheckVPC lists what EnsureVPC would repair, leaving to CheckSubnet and CheckPort what the filter lacks for them.
func (h *Host) CheckVPC(v VPC) []string {
	return h.check(v, "netns missing", func(p *pass) {
		p.namespace()
		if drift := p.readFilter(); len(drift.Extra) > 0 {
			p.wrong(nil, "filter has entries that belong to no subnet or VM%s", p.vpc.suffix)
		}
	})
}

// RemoveVPC removes the namespace and all our links in it. It leaves alone anything else that has the VPC's name.
func (h *Host) RemoveVPC(v VPC) error {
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
	for _, want := range sysctls {
		have, err := p.vpc.Sysctl(want.name)
		if want.optional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if p.ok(err, "reading a sysctl") && have != want.value {
			p.wrong(func() error { return p.vpc.SetSysctl(want.name, want.value) },
				"sysctl %s is %s, not %s%s", strings.ReplaceAll(want.name, "/", "."), have, want.value, p.vpc.suffix)
		}
	}
	if lo, err := p.vpc.LinkByIndex(loopbackIndex); p.ok(err, "reading interface lo") {
		p.configure(p.vpc, lo, device{alias: p.plan.mark()})
		p.address(lo, netip.PrefixFrom(metadataIP, 32), false)
	}
}
