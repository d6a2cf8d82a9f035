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
	// Peers are the underlay addresses of the other hosts that carry the VPC.
	Peers   []netip.Addr
	Subnets []Subnet
	Ports   []Port
}

// Mode is how a subnet reaches beyond its VPC's namespace.
type Mode string

const (
	VXLAN    Mode = "vxlan"
	Bridged  Mode = "bridge"
	PublicIP Mode = "public_ip"
)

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
func (s Subnet) Bridge() string { return "br-" + s.ID }

// Port is one NIC of a VM.
type Port struct {
	ID       string
	VM       string
	SubnetID string
	MAC      net.HardwareAddr
	IP       netip.Addr
	// AllowedSources are further ranges that the guest may send from, such as those of its pods.
	AllowedSources []netip.Prefix
}

// Tap is the name of the port's link in the VPC's namespace.
func (p Port) Tap() string { return "tap" + p.ID }
