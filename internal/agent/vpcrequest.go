package agent

import (
	"net/netip"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/agent/network"
)

const (
	maxVPCs  = 4096
	maxPeers = 1024
)

// CreateVPC stores a VPC and starts to build it.
func (a *Agent) CreateVPC(req host.VPCRequest) (host.VPC, error) {
	if err := checkName(req.Name); err != nil {
		return host.VPC{}, err
	}
	cidr, err := parseGuestCIDR("cidr", req.CIDR)
	if err != nil {
		return host.VPC{}, err
	}
	spec := vpcSpec{CIDR: cidr}
	if err := spec.apply(host.VPCChange{Peers: &req.Peers, NAT: &req.NAT, DNS: &req.DNS, Hosts: &req.Hosts}); err != nil {
		return host.VPC{}, err
	}
	return a.VPCs.create(req.Name, func(string) (vpcSpec, error) {
		if len(a.VPCs.records) >= maxVPCs {
			return vpcSpec{}, noRoom("this host has its limit of %d VPCs", maxVPCs)
		}
		if a.network.NamespaceExists(req.Name) {
			return vpcSpec{}, conflict("name: a network namespace %q already exists, and is not this agent's", req.Name)
		}
		a.chooseTransit(&spec)
		return spec, nil
	})
}

// ChangeVPC stores the change and has it applied.
func (a *Agent) ChangeVPC(ref host.Ref, change host.VPCChange) (host.VPC, error) {
	return a.VPCs.change(ref, func(r *record[vpcSpec]) (err error) {
		if r.State == host.Deleting {
			return conflict("vpc %q cannot be changed while %s", r.Name, r.State)
		}
		before := r.Spec.Peers
		if err = r.Spec.apply(change); err == nil && overIPv6(r.Spec.Peers) && !overIPv6(before) {
			err = a.checkMTUs(r)
		}
		if err == nil {
			a.chooseTransit(&r.Spec)
			a.VPCs.kick(r.Name)
		}
		return err
	})
}

func overIPv6(peers []netip.Addr) bool { return len(peers) > 0 && peers[0].Is6() }

// checkMTUs refuses peers that leave a tunnel less room than its guests were told of.
func (a *Agent) checkMTUs(vpc *record[vpcSpec]) error {
	for _, name := range slices.Sorted(slices.Values(a.Subnets.names(subnetsIn(vpc.Name)))) {
		subnet := a.Subnets.records[name].Spec
		if subnet.Mode != network.VXLAN {
			continue
		}
		if most, err := a.network.OverlayMTU(subnet.Uplink, vpc.Spec.Peers); err != nil {
			return err
		} else if subnet.MTU > most {
			return unusable("peers: subnet %q has mtu %d, and the way to these peers carries %d", name, subnet.MTU, most)
		}
	}
	return nil
}

func (spec *vpcSpec) apply(change host.VPCChange) (err error) {
	if change.NAT != nil {
		spec.NAT = *change.NAT
	}
	if change.DNS != nil {
		spec.DNS = *change.DNS
	}
	if change.Peers != nil {
		spec.Peers, err = parsePeers(*change.Peers)
	}
	if err == nil && change.Hosts != nil {
		spec.Hosts, err = parseHosts(*change.Hosts)
	}
	return err
}

func (a *Agent) chooseTransit(spec *vpcSpec) {
	if spec.NAT && !spec.Transit.IsValid() {
		spec.Transit = a.freeTransit()
	}
}

func parsePeers(texts []string) ([]netip.Addr, error) {
	peers, err := parseAll("peers", texts, maxPeers, func(field, text string) (netip.Addr, error) {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil || !ip.IsGlobalUnicast() || ip.Zone() != "" {
			return ip, invalid("%s %.80q is not the address of another host", field, text)
		}
		return ip.Unmap(), nil
	})
	slices.SortFunc(peers, netip.Addr.Compare)
	if len(peers) > 0 && peers[0].Is4() != peers[len(peers)-1].Is4() {
		return nil, invalid("peers mixes IPv4 and IPv6")
	}
	return slices.Compact(peers), err
}
