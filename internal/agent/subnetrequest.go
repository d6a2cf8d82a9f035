package agent

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"drover/api/host"
	"drover/internal/agent/network"
)

const (
	maxSubnetsPerVPC = 64
	maxNameServers   = 8
	maxVNI           = 1<<24 - 1
	// firstAllocatedVNI keeps clear of the low numbers that people pick.
	firstAllocatedVNI = 1 << 16
	minMTU, usualMTU  = 576, 1500

	// The bridges that the agent "two" expects when its configuration names none.
	usualBridge       = "br-000000"
	usualPublicBridge = "br-public"
)

// CreateSubnet stores a subnet and starts to build it.
func (a *Agent) CreateSubnet(req host.SubnetRequest) (host.Subnet, error) {
	spec, err := a.parseSubnet(req)
	if err != nil {
		return host.Subnet{}, err
	}
	return a.Subnets.create(req.Name, func(id string) (subnetSpec, error) {
		vpc, err := a.VPCs.parent("vpc", spec.VPC)
		if err == nil {
			err = a.chooseUplink(&spec, req, vpc.Spec)
		}
		if err == nil {
			err = a.checkRange(spec)
		}
		if err == nil && spec.Mode == network.VXLAN {
			spec.VNI, err = a.chooseVNI(req.VXLANID)
		}
		spec.DHCPInstance = a.services.InstanceName(spec.VPC, req.Name, id, func(instance string) bool {
			return a.Subnets.first(func(r *record[subnetSpec]) bool { return r.Spec.DHCPInstance == instance }) != nil
		})
		return spec, err
	})
}

func (a *Agent) parseSubnet(req host.SubnetRequest) (spec subnetSpec, err error) {
	spec = subnetSpec{VPC: req.VPC, Mode: cmp.Or(network.Mode(req.Mode), network.VXLAN), DefaultRoute: req.DefaultRoute, DNS: a.cfg.DHCP.DNS}
	if req.Name == "" || req.VPC == "" || req.CIDR == "" {
		return spec, invalid("name, vpc, interface_ip and cidr are required; in vxlan mode interface_ip may be left out")
	}
	if err := checkName(req.Name); err != nil {
		return spec, err
	}
	if !slices.Contains([]network.Mode{network.VXLAN, network.Bridged, network.PublicIP}, spec.Mode) {
		return spec, unusable("unknown subnet mode %.80q; known: vxlan, bridge, public_ip", req.Mode)
	}
	if spec.CIDR, err = parseGuestCIDR("cidr", req.CIDR); err != nil {
		return spec, err
	}
	if spec.CIDR.Bits() > 30 {
		return spec, invalid("cidr %s has no room for a guest; use /30 or larger", spec.CIDR)
	}
	if req.DNS != nil {
		if spec.DNS, err = parseAll("dns", req.DNS, maxNameServers, parseIPv4); err != nil {
			return spec, err
		}
	}

	switch {
	case req.InterfaceIP != "":
		if spec.InterfaceIP, err = parseHostIn("interface_ip", req.InterfaceIP, spec.CIDR); err != nil {
			return spec, err
		}
	case spec.Mode != network.VXLAN:
		return spec, invalid("interface_ip is required in %s mode: only you know which addresses are free on that network", spec.Mode)
	default:
		spec.InterfaceIP = spec.CIDR.Addr().Next()
	}
	spec.Gateway = spec.InterfaceIP
	if req.DefaultRoute && req.Gateway != "" {
		spec.Gateway, err = parseHostIn("gateway", req.Gateway, spec.CIDR)
	} else if req.DefaultRoute {
		if hosts, none := a.network.DefaultGateway(); none == nil {
			spec.Gateway = hosts
		}
	}
	return spec, err
}

// chooseUplink settles the host's link, and the MTU that it can carry.
func (a *Agent) chooseUplink(spec *subnetSpec, req host.SubnetRequest, vpc vpcSpec) error {
	name, source, err := a.uplinkName(spec.Mode, req.IfaceType)
	if err != nil {
		return err
	}
	var link network.UplinkInfo
	if name != "" {
		if link, err = a.network.Uplink(name); errors.Is(err, network.ErrNoLink) {
			return unusable("iface_type: bridge %q (%s) does not exist on this host; create it, or name another", name, source)
		} else if err != nil {
			return err
		}
	}
	most := link.MTU
	if spec.Mode == network.VXLAN {
		if most, err = a.network.OverlayMTU(name, vpc.Peers); err != nil {
			return err
		}
	} else if !link.IsBridge {
		return unusable("iface_type: %q (%s) is not a bridge, which %s mode needs", name, source, spec.Mode)
	}
	spec.Uplink, spec.MTU = name, cmp.Or(req.MTU, min(most, usualMTU))
	if spec.MTU < minMTU || spec.MTU > most {
		return unusable("mtu %d must be from %d to %d, the most that the uplink carries", spec.MTU, minMTU, most)
	}
	return nil
}

// uplinkName also says where the name comes from. VXLAN needs no uplink, so it gets none unless one is configured or prepared.
func (a *Agent) uplinkName(mode network.Mode, ifaceType string) (name, source string, err error) {
	exists := func(name string) bool { _, err := a.network.Uplink(name); return err == nil }
	switch named := a.cfg.Interfaces; {
	case ifaceType != "" && named[ifaceType] != "":
		return named[ifaceType], "interfaces." + ifaceType, nil
	case ifaceType != "" && len(named) == 0:
		return "", "", invalid("iface_type %.80q is unknown: the agent's configuration has no interfaces", ifaceType)
	case ifaceType != "":
		return "", "", invalid("iface_type %.80q is unknown; known: %v", ifaceType, slices.Sorted(maps.Keys(named)))
	case mode == network.PublicIP && named["internet"] != "":
		return named["internet"], "interfaces.internet", nil
	case mode == network.PublicIP && exists(usualPublicBridge):
		return usualPublicBridge, "the default for interfaces.internet", nil
	case a.cfg.DefaultInterface != "":
		return a.cfg.DefaultInterface, "default_interface", nil
	case mode == network.VXLAN && !exists(usualBridge):
		return "", "", nil
	}
	return usualBridge, "the default for default_interface", nil
}

func (a *Agent) checkRange(spec subnetSpec) error {
	siblings := 0
	for _, other := range a.Subnets.records {
		sameVPC := other.Spec.VPC == spec.VPC
		if (sameVPC || spec.sharesWire(other.Spec)) && other.Spec.CIDR.Overlaps(spec.CIDR) {
			return conflict("cidr %s overlaps %s of subnet %q", spec.CIDR, other.Spec.CIDR, other.Name)
		}
		if sameVPC {
			siblings++
		}
	}
	if siblings >= maxSubnetsPerVPC {
		return noRoom("vpc %q has its limit of %d subnets", spec.VPC, maxSubnetsPerVPC)
	}
	if vm := a.VMs.first(func(r *record[vmSpec]) bool { return r.Spec.VPC == spec.VPC && r.Spec.maySendFrom(spec.CIDR) }); vm != nil {
		return conflict("cidr %s overlaps the allowed_sources of vm %q", spec.CIDR, vm.Name)
	}
	return nil
}

func (a *Agent) chooseVNI(wanted int) (int, error) {
	if wanted < 0 || wanted > maxVNI {
		return 0, invalid("vxlan_id %d must be from 1 to %d", wanted, maxVNI)
	}
	taken := map[int]bool{}
	for _, other := range a.Subnets.records {
		if other.Spec.VNI == wanted && wanted != 0 {
			return 0, conflict("vxlan_id %d is in use by subnet %q", wanted, other.Name)
		}
		taken[other.Spec.VNI] = true
	}
	for vni := cmp.Or(wanted, firstAllocatedVNI); ; vni++ {
		if taken[vni] {
			continue
		}
		if foreign, err := a.network.VNIInUse(vni); err != nil || !foreign {
			return vni, err
		}
		if wanted != 0 {
			return 0, conflict("vxlan_id %d is in use by a VXLAN device on this host", wanted)
		}
	}
}
