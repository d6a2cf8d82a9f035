// Package network makes the kernel's namespaces, links and filters match the plan of a VPC.
package network

import (
	"net"
	"net/netip"
)

// VPC is the whole of what a VPC should have on this host.
type VPC struct {
	// ID, here and below, is eight random lower-case letters and digits, stored before anything is made from it.
	ID   string
	Name string
	CIDR netip.Prefix
	// AgentPorts are TCP ports of the host and its peers that even a bridged guest may not reach.
	AgentPorts []uint16
	// Peers are the underlay addresses of the other hosts that carry the VPC.
	Peers   []netip.Addr
	Subnets []Subnet
	Ports   []Port
	// NAT is the transit address under which guests go out, or zero if they may not.
	NAT      netip.Addr
	Mappings []Mapping
	Groups   []Group
}

// TransitRange holds the addresses between the host and its VPCs. Each is used once on a host, and the first never.
var TransitRange = netip.MustParsePrefix("169.254.64.0/19")

// Protocol is an IP protocol's number.
type Protocol uint8

const (
	AnyProtocol Protocol = 0
	ICMP        Protocol = 1
	TCP         Protocol = 6
	UDP         Protocol = 17
)

// Mapping leads from outside to a guest: one port of the host, or with AnyProtocol a floating IP.
type Mapping struct {
	Protocol Protocol
	// Address is zero for a port on all of the host's addresses.
	Address   netip.Addr
	Port      uint16
	Transit   netip.Addr
	Guest     netip.Addr
	GuestPort uint16
}

// Floating says that the mapping gives the guest a whole address, in both directions.
func (m Mapping) Floating() bool { return m.Protocol == AnyProtocol }

// Group is a security group. A port that has groups takes part only in the connections that one of them allows.
type Group struct {
	Name            string
	Ingress, Egress []GroupRule
	// RemoteMembers count as members for the rules that name the group.
	RemoteMembers []netip.Addr
}

// GroupRule allows connections with the members of Group, or if that is empty with CIDR. LastPort is 0 for any port.
type GroupRule struct {
	Protocol            Protocol
	FirstPort, LastPort uint16
	CIDR                netip.Prefix
	Group               string
}

// Mode is how a subnet reaches beyond its VPC's namespace.
type Mode string

const (
	VXLAN    Mode = "vxlan"
	Bridged  Mode = "bridge"
	PublicIP Mode = "public_ip"
)

const bridgePrefix = "br-"

// Subnet is one bridge in the VPC's namespace, and its way out.
type Subnet struct {
	ID   string
	Name string
	Mode Mode
	VNI  int
	// Uplink is the host's bridge to join. For VXLAN it is the underlay link, or empty to let the routes decide.
	Uplink      string
	CIDR        netip.Prefix
	InterfaceIP netip.Addr
	MTU         int
}

// Bridge is the name of the subnet's bridge in the VPC's namespace.
func (s Subnet) Bridge() string { return bridgePrefix + s.ID }

// Port is one NIC of a VM.
type Port struct {
	ID       string
	VM       string
	SubnetID string
	MAC      net.HardwareAddr
	IP       netip.Addr
	// AllowedSources are further ranges that the guest may send from, such as those of its pods.
	AllowedSources []netip.Prefix
	// Groups are names. One that the plan lacks allows nothing.
	Groups []string
}

// Tap is the name of the port's link in the VPC's namespace.
func (p Port) Tap() string { return "tap" + p.ID }
