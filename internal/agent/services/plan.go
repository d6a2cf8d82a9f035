// Package services runs what the guests of a VPC talk to, in unprivileged processes that outlive the agent.
package services

import (
	"net"
	"net/netip"
)

// VPC is all that should be served in one namespace.
type VPC struct {
	// ID, here and below, is eight random lower-case letters and digits.
	ID string
	// Name is also the namespace's.
	Name    string
	Subnets []Subnet
	Guests  []Guest
	// Domain is empty unless the VPC has DNS, which then takes the place of every subnet's name servers.
	Domain string
	// Hosts are further names in the domain. A guest of the same name wins.
	Hosts map[string]netip.Addr
}

// Subnet is what DHCP says on one bridge.
type Subnet struct {
	ID     string
	Bridge string
	// Instance names the subnet's control socket and other files. InstanceName chooses it.
	Instance    string
	CIDR        netip.Prefix
	InterfaceIP netip.Addr
	// VPCRoute is the zero Prefix if guests get no route to the rest of the VPC.
	VPCRoute netip.Prefix
	Gateway  netip.Addr
	DNS      []netip.Addr
	MTU      int
}

// Guest is a VM, running or not.
type Guest struct {
	Name       string
	InstanceID string
	NICs       []NIC
	// UserData is nil if none was given, which differs from empty.
	UserData     []byte
	SSHKey       string
	PasswordHash string
}

// NIC is a DHCP reservation, and the address by which the metadata service knows a guest.
type NIC struct {
	SubnetID string
	MAC      net.HardwareAddr
	IP       netip.Addr
	Primary  bool
}
