package dhcp

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

const leaseSeconds = 12 * 60 * 60

var (
	metadataRange = netip.MustParsePrefix("169.254.169.254/32")
	everywhere    = netip.MustParsePrefix("0.0.0.0/0")
	publicDNS     = []netip.Addr{netip.MustParseAddr("1.1.1.1"), netip.MustParseAddr("8.8.8.8")}
)

// Lease is what a host is told. Both backends and the probe verb take their answer from it.
type Lease struct {
	MAC      string       `json:"mac"`
	IP       netip.Addr   `json:"ip"`
	Netmask  netip.Addr   `json:"netmask"`
	Router   netip.Addr   `json:"router,omitzero"`
	DNS      []netip.Addr `json:"dns"`
	Routes   []Route      `json:"routes"`
	Seconds  int          `json:"lease_seconds"`
	MTU      int          `json:"mtu,omitzero"`
	Hostname string       `json:"hostname,omitempty"`
	Domain   string       `json:"domain,omitempty"`
}

// Route is one entry of option 121. Its text is "10.0.0.0/16 via 10.0.1.1".
type Route struct {
	To  netip.Prefix
	Via netip.Addr
}

func (r Route) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%s via %s", r.To, r.Via), nil }

func (r *Route) UnmarshalText(text []byte) (err error) {
	to, via, _ := strings.Cut(string(text), " via ")
	if r.To, err = netip.ParsePrefix(to); err == nil {
		r.Via, err = netip.ParseAddr(via)
	}
	return err
}

// Lease returns what a host would be told. The state needs a subnet.
func (s State) Lease(mac string) (Lease, bool) {
	host, found := s.Host(mac)
	return s.Subnet.lease(host), found
}

func (s Subnet) lease(host Host) Lease {
	lease := Lease{
		MAC: host.MAC, IP: host.IP, Netmask: s.netmask(), DNS: s.DNS, Seconds: leaseSeconds, MTU: s.MTU, Domain: s.Domain,
		Routes: []Route{{metadataRange, s.InterfaceIP}},
	}
	if s.DNS == nil {
		lease.DNS = publicDNS
	}
	if s.VPCRoute.IsValid() {
		lease.Routes = append(lease.Routes, Route{s.VPCRoute.Masked(), s.InterfaceIP})
	}
	if host.DefaultRoute {
		if lease.Router = s.DefaultGateway; !lease.Router.IsValid() {
			lease.Router = s.InterfaceIP
		}
		// A client that understands option 121 ignores option 3.
		lease.Routes = append(lease.Routes, Route{everywhere, lease.Router})
	}
	if isName(host.VM, 63) {
		lease.Hostname = host.VM
	}
	return lease
}

func (s Subnet) netmask() netip.Addr {
	return netip.AddrFrom4([4]byte(net.CIDRMask(s.Network.Bits(), 32)))
}

// isName keeps other text away from guests' DHCP scripts and from dnsmasq's configuration.
func isName(name string, limit int) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
	return name != "" && len(name) <= limit && strings.Trim(name, allowed) == ""
}
