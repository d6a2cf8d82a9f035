package agent

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"drover/api/host"
	"drover/internal/agent/network"
)

const maxAllowedSources = 16

// chooseNICs settles the VM's VPC, and each NIC's address and MAC.
func (a *Agent) chooseNICs(spec *vmSpec, interfaces []host.Interface) error {
	for i, req := range interfaces {
		field := fmt.Sprintf("interfaces[%d]", i)
		if req.Subnet == "" {
			return invalid("%s.subnet is required", field)
		}
		subnet, err := a.Subnets.parent(field+".subnet", req.Subnet)
		if err != nil {
			return err
		}
		if i > 0 && subnet.Spec.VPC != spec.VPC {
			return unusable("%s.subnet: all of a VM's interfaces must be in one vpc, and %q is not in %q", field, req.Subnet, spec.VPC)
		}
		spec.VPC = subnet.Spec.VPC

		nic := nicSpec{ID: newID(), Subnet: subnet.Name, SubnetID: subnet.ID, MTU: subnet.Spec.MTU, Primary: req.Primary}
		ips, macs := a.holders(subnet, spec.NICs)
		if err := a.addHosts(ips, subnet.Spec); err != nil {
			return err
		}
		if nic.IP, err = chooseIP(field+".ip", req.IP, subnet.Spec.CIDR, ips); err != nil {
			return err
		}
		if nic.MAC, err = chooseMAC(field+".mac", req.MAC, offsetMAC(nic.IP, subnet.Spec.CIDR), macs); err != nil {
			return err
		}
		if nic.AllowedSources, err = a.parseAllowedSources(field+".allowed_sources", req.AllowedSources, spec.VPC); err != nil {
			return err
		}
		if nic.Groups, err = a.parseGroups(field+".security_groups", req.SecurityGroups, spec.VPC); err != nil {
			return err
		}
		spec.NICs = append(spec.NICs, nic)
	}
	return nil
}

// holders says who has each address of a subnet, and each MAC on its wire or among the new VM's own NICs.
func (a *Agent) holders(subnet *record[subnetSpec], own []nicSpec) (ips map[netip.Addr]string, macs map[string]string) {
	ips = map[netip.Addr]string{subnet.Spec.Gateway: "the subnet's gateway", subnet.Spec.InterfaceIP: "the subnet's interface_ip"}
	macs = map[string]string{}
	for _, nic := range own {
		macs[nic.MAC] = "another of its interfaces"
		if nic.SubnetID == subnet.ID {
			ips[nic.IP] = macs[nic.MAC]
		}
	}
	for _, r := range a.FloatingIPs.records {
		if subnet.Spec.Mode != network.VXLAN {
			ips[r.Spec.Address] = fmt.Sprintf("floating-ip %q", r.Name)
		}
	}
	for _, vm := range a.VMs.records {
		for _, nic := range vm.Spec.NICs {
			if nic.SubnetID == subnet.ID {
				ips[nic.IP] = fmt.Sprintf("vm %q", vm.Name)
			}
			if nic.SubnetID == subnet.ID || subnet.Spec.sharesWire(a.Subnets.records[nic.Subnet].Spec) {
				macs[nic.MAC] = fmt.Sprintf("vm %q", vm.Name)
			}
		}
	}
	return ips, macs
}

// addHosts keeps a guest on the host's bridge from taking over an address that the hosts depend on.
func (a *Agent) addHosts(holders map[netip.Addr]string, subnet subnetSpec) error {
	if subnet.Mode == network.VXLAN {
		return nil
	}
	for _, vpc := range a.VPCs.records {
		for _, peer := range vpc.Spec.Peers {
			holders[peer] = fmt.Sprintf("a peer of vpc %q", vpc.Name)
		}
	}
	if gateway, none := a.network.DefaultGateway(); none == nil && holders[gateway] == "" {
		holders[gateway] = "the host's gateway"
	}
	own, err := a.network.HostAddresses()
	for _, ip := range own {
		holders[ip] = "this host"
	}
	return err
}

func (spec subnetSpec) sharesWire(other subnetSpec) bool {
	return spec.Mode != network.VXLAN && other.Mode != network.VXLAN && spec.Uplink == other.Uplink
}

func chooseIP(field, wanted string, cidr netip.Prefix, holders map[netip.Addr]string) (netip.Addr, error) {
	if wanted != "" {
		ip, err := parseHostIn(field, wanted, cidr)
		if err == nil && holders[ip] != "" {
			err = addressInUse("%s %s is in use by %s", field, ip, holders[ip])
		}
		return ip, err
	}
	for ip := cidr.Addr().Next(); isHostIn(ip, cidr); ip = ip.Next() {
		if holders[ip] == "" {
			return ip, nil
		}
	}
	return netip.Addr{}, noRoom("%s: %s has no free address", field, cidr)
}

// offsetMAC is the scheme of the agent "two". It is unique in a subnet on all of its hosts, as addresses are.
func offsetMAC(ip netip.Addr, cidr netip.Prefix) net.HardwareAddr {
	offset := binary.BigEndian.Uint32(ip.AsSlice()) - binary.BigEndian.Uint32(cidr.Addr().AsSlice())
	return net.HardwareAddr{0x00, 0x22, 0x33, byte(offset >> 16), byte(offset >> 8), byte(offset)}
}

func chooseMAC(field, wanted string, usual net.HardwareAddr, holders map[string]string) (string, error) {
	if wanted == "" {
		for holders[usual.String()] != "" {
			_, _ = rand.Read(usual) // never fails
			usual[0] = 0x06         // unicast, locally administered
		}
		return usual.String(), nil
	}
	mac, err := net.ParseMAC(wanted)
	if err != nil || len(mac) != len(usual) || mac[0]&1 != 0 || slices.Max(mac) == 0 {
		return "", invalid("%s %.80q is not a unicast MAC address", field, wanted)
	}
	if holder := holders[mac.String()]; holder != "" {
		return "", conflict("%s %s is in use by %s", field, mac, holder)
	}
	return mac.String(), nil
}

// parseAllowedSources keeps a guest from posing as another, which would give it the other's metadata.
func (a *Agent) parseAllowedSources(field string, texts []string, vpc string) ([]netip.Prefix, error) {
	return parseAll(field, texts, maxAllowedSources, func(field, text string) (netip.Prefix, error) {
		cidr, err := parseGuestCIDR(field, text)
		if err != nil {
			return cidr, err
		}
		if subnet := a.Subnets.first(func(r *record[subnetSpec]) bool { return r.Spec.VPC == vpc && r.Spec.CIDR.Overlaps(cidr) }); subnet != nil {
			return cidr, conflict("%s %s overlaps subnet %q", field, cidr, subnet.Name)
		}
		return cidr, nil
	})
}
