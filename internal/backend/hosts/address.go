package hosts

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"drover/api/host"
	"drover/internal/backend"
)

// Range is IPv4 addresses from First to Last. It is written FIRST-LAST or as a CIDR.
type Range struct{ First, Last netip.Addr }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Range) UnmarshalText(text []byte) error {
	if cidr, err := netip.ParsePrefix(string(text)); err == nil && cidr.Addr().Is4() && cidr == cidr.Masked() {
		*r = rangeOf(cidr)
		return nil
	}
	first, last, _ := strings.Cut(string(text), "-")
	// What does not parse is not IPv4.
	r.First, _ = netip.ParseAddr(strings.TrimSpace(first))
	r.Last, _ = netip.ParseAddr(strings.TrimSpace(last))
	if !r.First.Is4() || !r.Last.Is4() || r.Last.Less(r.First) {
		return fmt.Errorf("%.80q is not a range such as 10.77.1.0/24 or 10.77.1.10-10.77.1.99", text)
	}
	return nil
}

func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

func rangeOf(cidr netip.Prefix) Range {
	return Range{cidr.Addr(), addrAt(cidr, 1<<(32-cidr.Bits())-1)}
}

func addrAt(cidr netip.Prefix, offset uint32) netip.Addr {
	ip := cidr.Addr().As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])+offset)
	return netip.AddrFrom4(ip)
}

func (r Range) contains(ip netip.Addr) bool { return !ip.Less(r.First) && !r.Last.Less(ip) }

func (r Range) overlaps(other Range) bool { return r.contains(other.First) || other.contains(r.First) }

// settleAddresses derives no range from an agent's place in the list, which may change while its VMs run.
func (f *File) settleAddresses(i int) error {
	r, cidr := &f.Agents[i].Addresses, f.Network.CIDR
	switch {
	case r.First.IsValid() && (!cidr.Contains(r.First) || !cidr.Contains(r.Last)):
		return fmt.Errorf("addresses %s is not within network.cidr %s", r, cidr)
	case r.First.IsValid():
		return nil
	case f.Network.Mode == modeBridge:
		return errors.New("addresses is required in bridge mode: write a range that nothing else on that network uses, as FIRST-LAST")
	case len(f.Agents) > 1:
		share := uint32(min(256, (1<<(32-cidr.Bits()))/len(f.Agents)))
		example := Range{addrAt(cidr, uint32(i)*share), addrAt(cidr, uint32(i+1)*share-1)}
		return fmt.Errorf("with several agents each needs its own part of %s; write, for example, `addresses: %s`", cidr, example)
	}
	*r = rangeOf(cidr)
	return nil
}

// noteAddresses remembers what the host's VMs hold.
func (a *agent) noteAddresses(vms []host.VM, subnet string) {
	held := map[netip.Addr]bool{}
	for _, vm := range vms {
		for _, nic := range vm.Interfaces {
			if ip, err := netip.ParseAddr(nic.IP); err == nil && nic.Subnet == subnet {
				held[ip] = true
			}
		}
	}
	a.held.Store(&held)
}

// freeAddress also avoids what other hosts were last seen to hold, which matters after their ranges were edited.
func (b *Backend) freeAddress(a *agent) (netip.Addr, error) {
	network := b.file.Network
	whole := rangeOf(network.CIDR)
	taken := map[netip.Addr]bool{whole.First: true, whole.Last: true, network.InterfaceIP: true, network.Gateway: true}
	for _, other := range b.agents {
		if held := other.held.Load(); held != nil {
			for ip := range *held {
				taken[ip] = true
			}
		}
	}
	for ip := a.Addresses.First; a.Addresses.contains(ip); ip = ip.Next() {
		if !taken[ip] {
			return ip, nil
		}
	}
	return netip.Addr{}, backend.Final(fmt.Errorf("all of the addresses %s are in use; widen that range in --hosts", a.Addresses))
}
