package network

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"drover/internal/host/link"
)

// EnsurePort makes or repairs the port's tap, and what it needs of its subnet and VPC.
func (h *Host) EnsurePort(v VPC, port Port) error {
	s, err := v.subnet(port.SubnetID)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(v.Ports, func(other Port) bool { return other.ID == port.ID }) {
		return fmt.Errorf("port %s is not in the plan of VPC %s", port.ID, v.Name)
	}
	return h.ensure(v, func(p *pass) {
		if _, err := p.vpc.Find(s.Bridge()); err != nil {
			p.mendSubnet(s)
		}
		p.port(s, port)
	})
}

// CheckPort lists what is wrong with the port.
func (h *Host) CheckPort(v VPC, port Port) []string {
	s, err := v.subnet(port.SubnetID)
	if err != nil {
		return []string{err.Error()}
	}
	return h.check(v, "netns "+v.Name+" missing", func(p *pass) {
		p.vpc.suffix = " (in netns " + v.Name + ")"
		p.port(s, port)
		if drift := p.readFilter(); concerns(drift.Missing, port) || concerns(drift.Extra, port) {
			p.wrong(nil, "filter entries of interface %s differ%s", port.Tap(), p.vpc.suffix)
		}
	})
}

// RemovePort removes the port's tap, and what the gateway and the filter know of it.
func (h *Host) RemovePort(v VPC, port Port) error {
	return h.ifPresent(v, func(p *pass) {
		p.ok(p.vpc.Remove(port.Tap()), "removing a port of VM %s", port.VM)
		if bridge, err := p.vpc.Own(Subnet{ID: port.SubnetID}.Bridge()); err == nil && p.pinned(bridge, port) {
			p.ok(p.vpc.NeighDel(neighbour(bridge, port)), "forgetting neighbour %s", port.IP)
		}
		p.writeFilter()
	})
}

// OpenTap attaches to the port's tap, whose frames carry a virtio header. It announces the port's address, so that
// neighbours, on other hosts too, forget an earlier holder.
func (h *Host) OpenTap(v VPC, port Port) (tap *os.File, err error) {
	ns, err := h.Namespace(v)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	vpc, err := link.Open(ns)
	if err != nil {
		return nil, err
	}
	defer vpc.Close()
	if tap, err = vpc.OpenTap(port.Tap()); err != nil {
		return nil, err
	}
	if _, err := tap.Write(announcement(port)); err != nil {
		tap.Close()
		return nil, fmt.Errorf("announcing %s on tap %s, which may be down: %w", port.IP, port.Tap(), err)
	}
	return tap, nil
}

// TapInUse reports whether a process is attached to the port's tap. None is to a tap that had to be made again.
func (h *Host) TapInUse(v VPC, port Port) (inUse bool, err error) {
	err = h.ifPresent(v, func(p *pass) {
		tap, err := p.vpc.Own(port.Tap())
		if err == nil {
			inUse, err = p.vpc.TapInUse(tap)
		}
		if !errors.Is(err, link.ErrNotFound) {
			p.ok(err, "reading interface %s", port.Tap())
		}
	})
	return inUse, err
}

func (p *pass) port(s Subnet, port Port) {
	tap := p.own(p.vpc, port.Tap(), func() error { return p.vpc.AddTap(port.Tap()) })
	if tap == nil {
		return
	}
	bridge, err := p.vpc.Own(s.Bridge())
	if err != nil {
		p.err = fmt.Errorf("interface %s not found: %w%s", s.Bridge(), err, p.vpc.suffix)
		return
	}
	p.configure(p.vpc, tap, device{alias: port.alias(), mtu: s.MTU, master: bridge})
	if !p.pinned(bridge, port) {
		p.wrong(func() error { return p.vpc.NeighSet(neighbour(bridge, port)) }, "neighbour entry %s → %s missing%s", port.IP, port.MAC, p.vpc.suffix)
	}
}

// neighbour is permanent, so that the gateway neither asks for a local guest nor believes another's claim to be it.
func neighbour(bridge netlink.Link, port Port) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: bridge.Attrs().Index, State: netlink.NUD_PERMANENT, IP: port.IP.AsSlice(), HardwareAddr: port.MAC}
}

func (p *pass) pinned(bridge netlink.Link, port Port) bool {
	entries, err := link.Dump(func() ([]netlink.Neigh, error) { return p.vpc.NeighList(bridge.Attrs().Index, netlink.FAMILY_V4) })
	return p.ok(err, "listing neighbours") && slices.ContainsFunc(entries, func(n netlink.Neigh) bool {
		return link.Addr(n.IP) == port.IP && n.State == netlink.NUD_PERMANENT && bytes.Equal(n.HardwareAddr, port.MAC)
	})
}

// announcement is a gratuitous ARP request, as the guest would write it.
func announcement(port Port) []byte {
	return append(make([]byte, link.VnetHeaderSize), link.Announcement(port.MAC, port.IP)...)
}
