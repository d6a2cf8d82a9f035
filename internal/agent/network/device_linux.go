package network

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/link"
)

// device is what a link should be like. A zero field is left as it is.
type device struct {
	alias    string
	mtu      int
	mac      net.HardwareAddr
	master   netlink.Link
	isolated bool
	noARP    bool
}

// own returns our link of that name, making it if need be. It returns nil if there is none to go on with.
func (p *pass) own(at place, name string, create func() error) netlink.Link {
	l, err := at.Own(name)
	if errors.Is(err, link.ErrNotFound) {
		if !p.wrong(create, "interface %s not found: %v%s", name, err, at.suffix) {
			return nil
		}
		l, err = at.Own(name)
	}
	if !p.ok(err, "interface %s%s", name, at.suffix) {
		return nil
	}
	return l
}

// configure brings the link up last, when all else about it is right.
func (p *pass) configure(at place, l netlink.Link, want device) {
	have := *l.Attrs()
	if have.Alias != want.alias {
		p.wrong(func() error { return at.LinkSetAlias(l, want.alias) }, "interface %s has alias %q, not %q%s", have.Name, have.Alias, want.alias, at.suffix)
	}
	if want.mtu != 0 && have.MTU != want.mtu {
		p.wrong(func() error { return at.LinkSetMTU(l, want.mtu) }, "interface %s has MTU %d, not %d%s", have.Name, have.MTU, want.mtu, at.suffix)
	}
	if want.mac != nil && !bytes.Equal(have.HardwareAddr, want.mac) {
		p.wrong(func() error { return at.LinkSetHardwareAddr(l, want.mac) }, "interface %s has MAC %s, not %s%s", have.Name, have.HardwareAddr, want.mac, at.suffix)
	}
	if want.master != nil && have.MasterIndex != want.master.Attrs().Index {
		p.wrong(func() error { return at.LinkSetMaster(l, want.master) }, "interface %s is not in bridge %s%s", have.Name, want.master.Attrs().Name, at.suffix)
	}
	if want.isolated {
		if isolated, err := at.Isolated(l); p.ok(err, "reading interface %s", have.Name) && !isolated {
			p.wrong(func() error { return at.LinkSetIsolated(l, true) }, "interface %s is not isolated from other VPCs%s", have.Name, at.suffix)
		}
	}
	if want.noARP && have.RawFlags&unix.IFF_NOARP == 0 {
		p.wrong(func() error { return at.LinkSetARPOff(l) }, "interface %s uses ARP%s", have.Name, at.suffix)
	}
	if have.Flags&net.FlagUp == 0 {
		p.wrong(func() error { return at.LinkSetUp(l) }, "interface %s down%s", have.Name, at.suffix)
	}
}

// address gives a link in the VPC the address, and if it is to be the only one, takes away any other.
func (p *pass) address(l netlink.Link, want netip.Prefix, only bool) {
	name := l.Attrs().Name
	have, err := p.vpc.Addresses(l, netlink.FAMILY_V4)
	if !p.ok(err, "listing the addresses of %s", name) {
		return
	}
	// Look afresh after each, because deleting a network's first address deletes its others.
	for _, other := range have {
		remove := func() error { return p.vpc.AddrDel(l, &netlink.Addr{IPNet: link.IPNet(other)}) }
		if only && other != want && p.wrong(remove, "interface %s has stray address %s%s", name, other, p.vpc.suffix) {
			p.address(l, want, only)
			return
		}
	}
	if !slices.Contains(have, want) {
		p.wrong(func() error { return p.vpc.AddrReplace(l, &netlink.Addr{IPNet: link.IPNet(want)}) }, "interface %s lacks address %s%s", name, want, p.vpc.suffix)
	}
}
