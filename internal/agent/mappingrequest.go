package agent

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"drover/api/host"
	"drover/internal/agent/network"
	"drover/internal/host/link"
)

// The kernel has room for 1,024 chains that translate addresses at one hook, and a VPC's mappings take up to two.
const maxMappings, maxMappingsPerVPC = 1000, 200

// CreatePortForward stores a port forward and starts to build it.
func (a *Agent) CreatePortForward(req host.PortForwardRequest) (host.PortForward, error) {
	spec, err := parseForward(req)
	if err != nil {
		return host.PortForward{}, err
	}
	return a.PortForwards.create(req.Name, func(string) (mappingSpec, error) {
		if err := a.aim(&spec); err != nil {
			return spec, err
		}
		if other := a.PortForwards.first(spec.sharesPort); other != nil {
			return spec, addressInUse("host_port %d is in use by port-forward %q", spec.Port, other.Name)
		}
		own, err := a.network.HostAddresses()
		if err == nil && spec.Address.IsValid() && !slices.Contains(own, spec.Address) {
			err = unusable("host_ip %s is not an address of this host", spec.Address)
		}
		return spec, cmp.Or(err, spec.checkPortIdle())
	})
}

func parseForward(req host.PortForwardRequest) (spec mappingSpec, err error) {
	port := cmp.Or(req.Port, req.HostPort)
	spec = mappingSpec{VM: req.VM, Port: uint16(req.HostPort), GuestPort: uint16(port)}
	spec.Protocol, err = parseProtocol("protocol", cmp.Or(req.Protocol, "tcp"))
	switch {
	case req.VM == "" || req.HostPort == 0:
		return spec, invalid("name, vm and host_port are required")
	case err != nil || spec.Protocol != network.TCP && spec.Protocol != network.UDP:
		return spec, invalid("protocol %.80q must be tcp or udp", req.Protocol)
	case min(req.HostPort, port) < 1 || max(req.HostPort, port) > math.MaxUint16:
		return spec, invalid("host_port and port must be from 1 to %d", math.MaxUint16)
	case spec.Protocol == network.UDP && spec.Port == link.VXLANPort:
		return spec, invalid("host_port %d of udp belongs to the tunnels between hosts", spec.Port)
	case req.HostIP != "" && req.HostIP != netip.IPv4Unspecified().String():
		spec.Address, err = parseOutsideIP("host_ip", req.HostIP)
	}
	return spec, cmp.Or(checkName(req.Name), err)
}

func (spec mappingSpec) sharesPort(r *record[mappingSpec]) bool {
	other := r.Spec
	return other.Protocol == spec.Protocol && other.Port == spec.Port &&
		(other.Address == spec.Address || !other.Address.IsValid() || !spec.Address.IsValid())
}

// checkPortIdle keeps a forward from hiding a service of the host, such as sshd or this agent.
func (spec mappingSpec) checkPortIdle() (err error) {
	var socket io.Closer
	if spec.Protocol == network.TCP {
		socket, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: spec.Address.AsSlice(), Port: int(spec.Port)})
	} else {
		socket, err = net.ListenUDP("udp4", &net.UDPAddr{IP: spec.Address.AsSlice(), Port: int(spec.Port)})
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return addressInUse("host_port %d is in use by a program on this host", spec.Port)
	} else if err != nil {
		return err
	}
	return socket.Close()
}

// CreateFloatingIP stores a floating IP and starts to build it.
func (a *Agent) CreateFloatingIP(req host.FloatingIPRequest) (host.FloatingIP, error) {
	if req.VM == "" || req.IP == "" {
		return host.FloatingIP{}, invalid("name, vm and ip are required")
	}
	address, err := parseOutsideIP("ip", req.IP)
	if err = cmp.Or(checkName(req.Name), err); err != nil {
		return host.FloatingIP{}, err
	}
	return a.FloatingIPs.create(req.Name, func(string) (mappingSpec, error) {
		spec := mappingSpec{VM: req.VM, Address: address}
		if err := a.aim(&spec); err != nil {
			return spec, err
		}
		if other := a.FloatingIPs.first(func(r *record[mappingSpec]) bool { return r.Spec.VM == req.VM }); other != nil {
			return spec, conflict("vm %q already has floating-ip %q", req.VM, other.Name)
		}
		return spec, a.checkAddressIdle(address)
	})
}

// checkAddressIdle knows only of the holders that this host has been told about.
func (a *Agent) checkAddressIdle(ip netip.Addr) error {
	if other := a.FloatingIPs.first(func(r *record[mappingSpec]) bool { return r.Spec.Address == ip }); other != nil {
		return addressInUse("ip %s is in use by floating-ip %q", ip, other.Name)
	}
	if vpc := a.VPCs.first(func(r *record[vpcSpec]) bool { return slices.Contains(r.Spec.Peers, ip) }); vpc != nil {
		return addressInUse("ip %s is a peer of vpc %q", ip, vpc.Name)
	}
	for _, subnet := range a.Subnets.records {
		if subnet.Spec.Mode != network.VXLAN && subnet.Spec.CIDR.Contains(ip) {
			if holders, _ := a.holders(subnet, nil); holders[ip] != "" {
				return addressInUse("ip %s is in use in subnet %q by %s", ip, subnet.Name, holders[ip])
			}
		}
	}
	if gateway, _ := a.network.DefaultGateway(); gateway == ip { // the host may have none
		return addressInUse("ip %s is the host's gateway", ip)
	}
	own, err := a.network.HostAddresses()
	if slices.Contains(own, ip) {
		return addressInUse("ip %s is the host's own; use a port forward", ip)
	}
	return err
}

// aim settles the guest's address and the transit address that leads to it.
func (a *Agent) aim(spec *mappingSpec) (err error) {
	vm := a.VMs.records[spec.VM]
	switch {
	case vm == nil:
		return unusable("vm: vm %.80q not found", spec.VM)
	case vm.State == host.Deleting, vm.State == host.Failed && !vm.Built:
		return unusable("vm: vm %q is %s", vm.Name, vm.State)
	}
	nic := vm.Spec.NICs[slices.IndexFunc(vm.Spec.NICs, func(nic nicSpec) bool { return nic.Primary })]
	if subnet := a.Subnets.records[nic.Subnet].Spec; subnet.Gateway != subnet.InterfaceIP {
		return unusable("vm %q would answer through %s, the gateway of subnet %q, and not through this host", vm.Name, subnet.Gateway, nic.Subnet)
	}
	spec.VPC, spec.Guest = vm.Spec.VPC, nic.IP
	all := a.mappings()
	if len(all) >= maxMappings || len(slices.DeleteFunc(all, func(r *record[mappingSpec]) bool { return r.Spec.VPC != spec.VPC })) >= maxMappingsPerVPC {
		return noRoom("port forwards and floating IPs are limited to %d in a vpc and %d on a host", maxMappingsPerVPC, maxMappings)
	}
	spec.Transit = a.freeTransit()
	return nil
}

func (a *Agent) mappings() []*record[mappingSpec] {
	return slices.AppendSeq(slices.Collect(maps.Values(a.PortForwards.records)), maps.Values(a.FloatingIPs.records))
}

// freeTransit always finds one: the range is larger than maxVPCs and maxMappings together.
func (a *Agent) freeTransit() netip.Addr {
	taken := map[netip.Addr]bool{network.TransitRange.Addr(): true}
	for _, r := range a.VPCs.records {
		taken[r.Spec.Transit] = true
	}
	for _, r := range a.mappings() {
		taken[r.Spec.Transit] = true
	}
	ip := network.TransitRange.Addr()
	for taken[ip] {
		ip = ip.Next()
	}
	return ip
}

func parseOutsideIP(field, text string) (netip.Addr, error) {
	ip, err := parseIPv4(field, text)
	if err == nil && slices.ContainsFunc(reserved, func(r netip.Prefix) bool { return r.Contains(ip) }) {
		err = invalid("%s %s is in a reserved range, which cannot be reached from outside", field, ip)
	}
	return ip, err
}
