package network

import (
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"
)

// The filter tells kinds of link apart by these prefixes.
const (
	tapPrefix    = "tap"
	tunnelPrefix = "vx-"
	uplinkPrefix = "up-"
	exitPrefix   = "out-"
	// On the host, a prefix must not match anyone else's link.
	transitPrefix = "drvnat-"
)

var metadataIP = netip.MustParseAddr("169.254.169.254")

func (s Subnet) tunnel() string   { return tunnelPrefix + s.ID }
func (s Subnet) innerEnd() string { return uplinkPrefix + s.ID }
func (s Subnet) hostEnd() string  { return "dv-" + s.ID }

func (v VPC) exitLink() string             { return exitPrefix + v.ID }
func (v VPC) transitLink() string          { return transitPrefix + v.ID }
func (v VPC) transitMAC() net.HardwareAddr { return hashedMAC(0x0a, v.ID) }

func (v VPC) hasTransit() bool { return v.NAT.IsValid() || len(v.Mappings) > 0 }

func (v VPC) bridged() bool {
	return slices.ContainsFunc(v.Subnets, func(s Subnet) bool { return s.Mode != VXLAN })
}

func (v VPC) transitAddresses() (all []netip.Addr) {
	if v.NAT.IsValid() {
		all = append(all, v.NAT)
	}
	for _, m := range v.Mappings {
		all = append(all, m.Transit)
	}
	return all
}

// mark is the alias of lo in the VPC's namespace, and the proof that the namespace is ours.
func (v VPC) mark() string { return "drover vpc " + v.Name + " " + v.ID }

func (s Subnet) alias(v VPC) string { return "drover subnet " + s.Name + " of " + v.Name }
func (p Port) alias() string        { return "drover vm " + p.VM }

// gatewayMAC depends on nothing that differs between hosts.
func (s Subnet) gatewayMAC() net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x01}, s.InterfaceIP.AsSlice()...)
}

// routerMAC stands for this host's gateways in the VPC's tunnels, where gatewayMAC would mean every host at once.
func (v VPC) routerMAC() net.HardwareAddr { return hashedMAC(0x06, v.ID) }

// portMAC is high because a bridge that was given no MAC takes the lowest among its ports.
func (s Subnet) portMAC() net.HardwareAddr { return hashedMAC(0xfe, s.ID) }

func hashedMAC(first byte, id string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(id))
	return append(net.HardwareAddr{first}, sum[:5]...)
}
