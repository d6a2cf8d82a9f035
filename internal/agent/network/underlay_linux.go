package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"drover/internal/host/firewall"
	"drover/internal/host/link"
)

const (
	ethernetMTU  = 1500
	overheadIPv4 = 50
	overheadIPv6 = 70
	maxVNI       = 1<<24 - 1
)

// ErrNoLink means that the host has no link of that name.
var ErrNoLink = link.ErrNotFound

// UplinkInfo describes one of the host's links.
type UplinkInfo struct {
	IsBridge bool
	MTU      int
}

func ask[T any](h *Host, question func(*link.Namespace) (T, error)) (answer T, err error) {
	host, err := h.openHome()
	if err != nil {
		return answer, err
	}
	defer host.Close()
	return question(host)
}

// Uplink describes the host's link of that name.
func (h *Host) Uplink(name string) (UplinkInfo, error) {
	return ask(h, func(host *link.Namespace) (UplinkInfo, error) {
		l, err := host.Find(name)
		if err != nil {
			return UplinkInfo{}, fmt.Errorf("interface %q: %w", name, err)
		}
		return UplinkInfo{IsBridge: l.Type() == "bridge", MTU: l.Attrs().MTU}, nil
	})
}

// VNIInUse reports whether any VXLAN device with its socket on the host's UDP port 4789 uses the VNI.
func (h *Host) VNIInUse(vni int) (bool, error) {
	if vni < 0 || vni > maxVNI {
		return false, fmt.Errorf("VNI %d is not between 0 and %d", vni, maxVNI)
	}
	return ask(h, func(host *link.Namespace) (bool, error) { return host.VNIInUse(vni) })
}

// OverlayMTU is the largest MTU that a VXLAN subnet can have. The underlay is the uplink if there is one, or else
// the narrowest route to a peer, the default route, or plain Ethernet.
func (h *Host) OverlayMTU(uplink string, peers []netip.Addr) (int, error) {
	return ask(h, func(host *link.Namespace) (int, error) {
		remote, err := remotePeers(host, peers)
		if err != nil {
			return 0, err
		}
		var l netlink.Link
		if uplink != "" {
			if l, err = host.Find(uplink); err != nil {
				return 0, fmt.Errorf("interface %q: %w", uplink, err)
			}
		}
		overhead := overheadIPv4
		// An error means IPv6 peers to which there is no route yet.
		if source, err := sourceAddress(host, l, peers); err != nil || source.Is6() {
			overhead = overheadIPv6
		}
		if l != nil && l.Attrs().Flags&net.FlagLoopback == 0 {
			return l.Attrs().MTU - overhead, nil
		}
		routes := routesTo(host, remote)
		if len(routes) == 0 {
			if routes, err = defaultRoutes(host); err != nil {
				return 0, err
			}
		}
		return narrowest(host, routes) - overhead, nil
	})
}

// DefaultGateway is the next hop of the host's preferred IPv4 default route.
func (h *Host) DefaultGateway() (netip.Addr, error) {
	routes, err := ask(h, defaultRoutes)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, route := range routes {
		if route.Gw != nil {
			return link.Addr(route.Gw), nil
		}
	}
	return netip.Addr{}, errors.New("the host has no IPv4 default gateway")
}

// Advice names what on the host may hinder the VPC but is not ours to change.
func (h *Host) Advice(v VPC) []string {
	// What cannot be read gives no advice. CheckVPC reports a host that cannot be read at all.
	var seesFrames bool
	chains, _ := ask(h, func(host *link.Namespace) ([]string, error) {
		filtered, _ := host.Sysctl(bridgeCallsIP)
		if seesFrames = v.bridged() && filtered == "1"; !seesFrames && !v.hasTransit() {
			return nil, nil
		}
		return firewall.ForwardDrops(host.File)
	})
	var advice []string
	for _, chain := range chains {
		if v.hasTransit() {
			advice = append(advice, fmt.Sprintf("the host's chain %q drops by default, which may cut off NAT, port forwards and floating IPs: "+
				"accept traffic from and to %s* there", chain, transitPrefix))
		}
		for _, s := range v.Subnets {
			if seesFrames && s.Mode != VXLAN {
				advice = append(advice, fmt.Sprintf("the host's chain %q drops by default and sees bridged frames, which may cut off subnet %s: "+
					"accept traffic from %s to %[3]s there, or set net.bridge.bridge-nf-call-iptables=0", chain, s.Name, s.Uplink))
			}
		}
	}
	return advice
}

// remotePeers leaves out repeats and the host's own addresses, so that every host can be given the same list.
func remotePeers(host *link.Namespace, peers []netip.Addr) ([]netip.Addr, error) {
	if len(peers) == 0 {
		return nil, nil
	}
	own, err := host.Addresses(nil, familyOf(peers[0]))
	if err != nil {
		return nil, err
	}
	var remote []netip.Addr
	for _, peer := range peers {
		if peer = peer.Unmap(); familyOf(peer) != familyOf(peers[0]) {
			return nil, fmt.Errorf("%s and %s are of different families; a tunnel runs over either IPv4 or IPv6", peers[0], peer)
		}
		if !slices.Contains(remote, peer) && !slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Addr() == peer }) {
			remote = append(remote, peer)
		}
	}
	return remote, nil
}

// sourceAddress is the uplink's first address, which a routing daemon needs to see on a tunnel. Failing that, it
// is none for IPv4. For IPv6 it is what the routes choose: only its address shows a tunnel's family.
func sourceAddress(host *link.Namespace, uplink netlink.Link, peers []netip.Addr) (netip.Addr, error) {
	family := netlink.FAMILY_ALL
	if len(peers) > 0 {
		family = familyOf(peers[0])
	}
	if uplink != nil {
		addresses, err := host.Addresses(uplink, family)
		if err != nil {
			return netip.Addr{}, err
		}
		if i := slices.IndexFunc(addresses, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() }); i >= 0 {
			return addresses[i].Addr(), nil
		}
	}
	if family != netlink.FAMILY_V6 {
		return netip.Addr{}, nil
	}
	for _, route := range routesTo(host, peers) {
		if source := link.Addr(route.Src); source.IsGlobalUnicast() {
			return source, nil
		}
	}
	return netip.Addr{}, errors.New("the host has no IPv6 address and route that reach the peers")
}

func familyOf(addr netip.Addr) int {
	if addr.Unmap().Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

// routesTo passes over the peers that cannot be reached just now.
func routesTo(host *link.Namespace, peers []netip.Addr) (routes []netlink.Route) {
	for _, peer := range peers {
		if found, err := host.RouteGet(peer.AsSlice()); err == nil {
			routes = append(routes, found...)
		}
	}
	return routes
}

// defaultRoutes gives one route for each next hop, the preferred first.
func defaultRoutes(host *link.Namespace) ([]netlink.Route, error) {
	all, err := link.Dump(func() ([]netlink.Route, error) { return host.RouteList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("listing the host's routes: %w", err)
	}
	var routes []netlink.Route
	for _, route := range all {
		if link.Prefix(route.Dst).Bits() > 0 {
			continue
		}
		routes = append(routes, route)
		for _, hop := range route.MultiPath {
			route.LinkIndex, route.Gw = hop.LinkIndex, hop.Gw
			routes = append(routes, route)
		}
	}
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
	return routes, nil
}

func narrowest(host *link.Namespace, routes []netlink.Route) int {
	var mtus []int
	for _, route := range routes {
		if l, err := host.LinkByIndex(route.LinkIndex); err == nil && l.Attrs().Flags&net.FlagLoopback == 0 {
			mtus = append(mtus, cmp.Or(route.MTU, l.Attrs().MTU))
		}
	}
	if len(mtus) == 0 {
		return ethernetMTU
	}
	return slices.Min(mtus)
}
