// Package dhcp gives reserved addresses to guests. It has no pool and keeps no leases: a reply follows from the
// subnet's settings and the reservation of the client's MAC alone.
package dhcp

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

const maxDNSServers = 8

// State is all that one subnet's server knows.
type State struct {
	Subnet *Subnet `json:"subnet,omitempty"`
	// Hosts are sorted by MAC.
	Hosts []Host `json:"hosts"`
}

// Subnet holds the settings that all hosts share.
type Subnet struct {
	Network     netip.Prefix `json:"network"`
	InterfaceIP netip.Addr   `json:"interface_ip"`
	VPCRoute    netip.Prefix `json:"vpc_route,omitzero"`
	// DefaultGateway is InterfaceIP if zero.
	DefaultGateway netip.Addr `json:"default_gateway,omitzero"`
	// DNS is two public resolvers if nil, and none if empty.
	DNS []netip.Addr `json:"dns,omitzero"`
	MTU int          `json:"mtu,omitzero"`
	// Domain is where guests look for short names.
	Domain string `json:"domain,omitempty"`
}

// Host is a reservation.
type Host struct {
	// MAC is in lower case, with colons.
	MAC          string     `json:"mac"`
	IP           netip.Addr `json:"ip"`
	VM           string     `json:"vm,omitempty"`
	DefaultRoute bool       `json:"default_route"`
}

// NewState checks a subnet and its hosts, and puts them in order.
func NewState(subnet Subnet, hosts []Host) (State, error) {
	if err := subnet.check(); err != nil {
		return State{}, err
	}
	state := State{Subnet: &subnet, Hosts: make([]Host, len(hosts))}
	for i, host := range hosts {
		var err error
		if state.Hosts[i], err = host.normalised(); err != nil {
			return State{}, err
		}
	}
	slices.SortFunc(state.Hosts, func(a, b Host) int { return cmp.Compare(a.MAC, b.MAC) })
	for i := 1; i < len(hosts); i++ {
		if mac := state.Hosts[i].MAC; mac == state.Hosts[i-1].MAC {
			return State{}, fmt.Errorf("mac %s is reserved twice", mac)
		}
	}
	return state, nil
}

// JSON is the state in its compact, normal form.
func (s State) JSON() []byte {
	text, _ := json.Marshal(s) // none of its types can fail
	return text
}

// Digest is equal for equal states.
func (s State) Digest() string {
	sum := sha256.Sum256(s.JSON())
	return hex.EncodeToString(sum[:])
}

// Host finds the reservation of a MAC.
func (s State) Host(mac string) (Host, bool) {
	i, found := s.search(mac)
	if !found {
		return Host{}, false
	}
	return s.Hosts[i], true
}

func (s State) search(mac string) (int, bool) {
	return slices.BinarySearchFunc(s.Hosts, mac, func(h Host, mac string) int { return cmp.Compare(h.MAC, mac) })
}

func (s State) without(mac string) State {
	s.Hosts = slices.DeleteFunc(slices.Clone(s.Hosts), func(h Host) bool { return h.MAC == mac })
	return s
}

func (s State) with(host Host) State {
	s = s.without(host.MAC)
	i, _ := s.search(host.MAC)
	s.Hosts = slices.Insert(s.Hosts, i, host)
	return s
}

func (s Subnet) check() error {
	switch {
	case !s.Network.Addr().Is4():
		return errors.New("invalid network: want an IPv4 range such as 10.0.1.0/24")
	case !s.InterfaceIP.Is4():
		return errors.New("invalid interface_ip: want an IPv4 address")
	case s.VPCRoute.IsValid() && !s.VPCRoute.Addr().Is4():
		return errors.New("invalid vpc_route: want an IPv4 range")
	case s.DefaultGateway.IsValid() && !s.DefaultGateway.Is4():
		return errors.New("invalid default_gateway: want an IPv4 address")
	case len(s.DNS) > maxDNSServers || slices.ContainsFunc(s.DNS, func(a netip.Addr) bool { return !a.Is4() }):
		return fmt.Errorf("invalid dns: want at most %d IPv4 addresses", maxDNSServers)
	case s.Domain != "" && !isName(s.Domain, 253):
		return fmt.Errorf("invalid domain %.80q: want letters, digits, dashes and dots", s.Domain)
	case s.MTU != 0 && (s.MTU < 68 || s.MTU > 65535):
		return fmt.Errorf("invalid mtu %d: want 68 to 65535", s.MTU)
	}
	return nil
}

func (h Host) normalised() (Host, error) {
	var err error
	if h.MAC, err = normalMAC(h.MAC); err != nil {
		return Host{}, err
	}
	if !h.IP.Is4() {
		return Host{}, fmt.Errorf("invalid ip for %s: want an IPv4 address", h.MAC)
	}
	return h, nil
}

func normalMAC(text string) (string, error) {
	mac, err := net.ParseMAC(text)
	if err == nil && len(mac) != 6 {
		err = errors.New("want six bytes")
	}
	if err != nil {
		return "", fmt.Errorf("invalid mac %q: %w", text, err)
	}
	return mac.String(), nil
}
