package hosts

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"drover/api/host"
)

const (
	modeVXLAN  = "vxlan"
	modeBridge = "bridge"

	defaultVXLANID, maxVXLANID = 7700, 1<<24 - 1
)

var defaultCIDR = netip.MustParsePrefix("10.77.0.0/16")

// Network is the one subnet that all machines share, on every host.
type Network struct {
	VPC         string       `yaml:"vpc"`
	Subnet      string       `yaml:"subnet"`
	CIDR        netip.Prefix `yaml:"cidr"`
	Mode        string       `yaml:"mode"`
	VXLANID     int          `yaml:"vxlan_id"`
	IfaceType   string       `yaml:"iface_type"`
	InterfaceIP netip.Addr   `yaml:"interface_ip"`
	Gateway     netip.Addr   `yaml:"gateway"`
	MTU         int          `yaml:"mtu"`
	DNS         []netip.Addr `yaml:"dns"`
	// AllowedSources are further ranges that guests may send from, such as their pods'.
	AllowedSources []netip.Prefix `yaml:"allowed_sources"`
	// NAT lets guests reach the outside, and so their cluster, under their host's address. Nil leaves it as it is.
	NAT *bool `yaml:"nat"`
	// RoutingDaemon leaves the tunnels' forwarding tables to something else.
	RoutingDaemon bool `yaml:"routing_daemon"`
}

// settle's errors begin with the key.
func (n *Network) settle() error {
	n.VPC = cmp.Or(strings.TrimSpace(n.VPC), "drover")
	n.Subnet = cmp.Or(strings.TrimSpace(n.Subnet), n.VPC)
	n.Mode = cmp.Or(strings.ToLower(strings.TrimSpace(n.Mode)), modeVXLAN)
	if n.Mode == modeVXLAN {
		n.CIDR, n.VXLANID = cmp.Or(n.CIDR, defaultCIDR), cmp.Or(n.VXLANID, defaultVXLANID)
		n.InterfaceIP = cmp.Or(n.InterfaceIP, n.CIDR.Addr().Next())
	}
	switch {
	case n.Mode != modeVXLAN && n.Mode != modeBridge:
		return fmt.Errorf("mode is %q, and must be vxlan or bridge", n.Mode)
	case !n.CIDR.IsValid() || !n.InterfaceIP.IsValid():
		return errors.New("cidr and network.interface_ip are required in bridge mode: the bridge's network, and an address on it that nothing uses")
	case !n.CIDR.Addr().Is4() || n.CIDR != n.CIDR.Masked() || n.CIDR.Bits() < 8 || n.CIDR.Bits() > 30:
		return fmt.Errorf("cidr %s must be an IPv4 network from /8 to /30, such as %s", n.CIDR, defaultCIDR)
	case !n.CIDR.Contains(n.InterfaceIP):
		return fmt.Errorf("interface_ip %s is not in %s", n.InterfaceIP, n.CIDR)
	case n.Gateway.IsValid() && !n.CIDR.Contains(n.Gateway):
		return fmt.Errorf("gateway %s is not in %s", n.Gateway, n.CIDR)
	case n.Mode == modeBridge && (n.VXLANID != 0 || n.RoutingDaemon || n.NAT != nil):
		return errors.New("vxlan_id, network.nat and network.routing_daemon do not apply in bridge mode")
	case n.VXLANID < 0 || n.VXLANID > maxVXLANID:
		return fmt.Errorf("vxlan_id must be from 1 to %d", maxVXLANID)
	}
	return cmp.Or(checkName("vpc", n.VPC), checkName("subnet", n.Subnet))
}

func (n Network) hasPeers() bool { return n.Mode == modeVXLAN && !n.RoutingDaemon }

// vpcOn sorts the peers as an agent does.
func (f File) vpcOn(zone string) host.VPCRequest {
	var peers []netip.Addr
	for _, other := range f.Agents {
		if other.Zone != zone && f.Network.hasPeers() {
			peers = append(peers, other.Underlay)
		}
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	return host.VPCRequest{Name: f.Network.VPC, CIDR: f.Network.CIDR.String(), Peers: texts(peers)}
}

func (n Network) subnet() host.SubnetRequest {
	request := host.SubnetRequest{
		Name: n.Subnet, VPC: n.VPC, CIDR: n.CIDR.String(), InterfaceIP: n.InterfaceIP.String(),
		Mode: n.Mode, VXLANID: n.VXLANID, IfaceType: n.IfaceType, MTU: n.MTU, DNS: texts(n.DNS),
	}
	if n.Gateway.IsValid() {
		request.DefaultRoute, request.Gateway = true, n.Gateway.String()
	}
	return request
}

// vpcDifferences lets a wider VPC pass, since it may hold other subnets.
func (n Network) vpcDifferences(vpc host.VPC) []string {
	if cidr, err := netip.ParsePrefix(vpc.CIDR); err == nil && cidr.Bits() <= n.CIDR.Bits() && cidr.Overlaps(n.CIDR) {
		return nil
	}
	return differs("cidr", vpc.CIDR, n.CIDR.String())
}

// subnetDifferences skips what the file leaves to the agent.
func (n Network) subnetDifferences(subnet host.Subnet) []string {
	return slices.Concat(
		differs("vpc", subnet.VPC, n.VPC),
		differs("cidr", subnet.CIDR, n.CIDR.String()),
		differs("mode", subnet.Mode, n.Mode),
		differs("vxlan_id", subnet.VXLANID, n.VXLANID),
		differs("interface_ip", subnet.InterfaceIP, n.InterfaceIP.String()),
		differs("gateway", cmp.Or(subnet.Gateway, subnet.InterfaceIP), cmp.Or(n.Gateway, n.InterfaceIP).String()),
		differs("mtu", subnet.MTU, n.MTU),
		differs("dns", strings.Join(subnet.DNS, ","), strings.Join(texts(n.DNS), ",")),
	)
}

// differs takes a zero want for no wish.
func differs[T comparable](key string, has, want T) []string {
	if cmp.Or(want, has) == has {
		return nil
	}
	return []string{fmt.Sprintf("%s is %v, not %v", key, has, want)}
}

func texts[T fmt.Stringer](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}
