package dhcp

import (
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"
)

// parseRequest accepts a DISCOVER or REQUEST that comes straight from an Ethernet client, and returns nil otherwise.
func parseRequest(packet []byte) *dhcpv4.DHCPv4 {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || request.HWType != iana.HWTypeEthernet ||
		len(request.ClientHWAddr) != 6 || !request.GatewayIPAddr.IsUnspecified() {
		return nil
	}
	if kind := request.MessageType(); kind != dhcpv4.MessageTypeDiscover && kind != dhcpv4.MessageTypeRequest {
		return nil
	}
	return request
}

// reply offers or grants the lease, whatever address was asked for. It is nil if the client chose another server.
func reply(request *dhcpv4.DHCPv4, server netip.Addr, lease Lease) *dhcpv4.DHCPv4 {
	serverIP, kind := net.IP(server.AsSlice()), dhcpv4.MessageTypeOffer
	out := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: request.HWType, ClientHWAddr: request.ClientHWAddr,
		TransactionID: request.TransactionID, Flags: request.Flags,
		YourIPAddr: lease.IP.AsSlice(), ServerIPAddr: serverIP,
	}
	if request.MessageType() == dhcpv4.MessageTypeRequest {
		if chosen := request.ServerIdentifier(); chosen != nil && !chosen.Equal(serverIP) {
			return nil
		}
		kind, out.ClientIPAddr = dhcpv4.MessageTypeAck, request.ClientIPAddr
	}

	var routes []*dhcpv4.Route
	for _, route := range lease.Routes {
		to := &net.IPNet{IP: route.To.Addr().AsSlice(), Mask: net.CIDRMask(route.To.Bits(), 32)}
		routes = append(routes, &dhcpv4.Route{Dest: to, Router: route.Via.AsSlice()})
	}
	out.Options = dhcpv4.OptionsFromList(
		dhcpv4.OptMessageType(kind),
		dhcpv4.OptServerIdentifier(serverIP),
		dhcpv4.OptIPAddressLeaseTime(time.Duration(lease.Seconds)*time.Second),
		dhcpv4.OptSubnetMask(lease.Netmask.AsSlice()),
		dhcpv4.OptClasslessStaticRoute(routes...),
	)
	if lease.Router.IsValid() {
		out.UpdateOption(dhcpv4.OptRouter(lease.Router.AsSlice()))
	}
	if len(lease.DNS) > 0 {
		var resolvers []net.IP
		for _, resolver := range lease.DNS {
			resolvers = append(resolvers, resolver.AsSlice())
		}
		out.UpdateOption(dhcpv4.OptDNS(resolvers...))
	}
	if lease.MTU != 0 {
		out.UpdateOption(dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(lease.MTU)})
	}
	if lease.Hostname != "" {
		out.UpdateOption(dhcpv4.OptHostName(lease.Hostname))
	}
	if lease.Domain != "" {
		out.UpdateOption(dhcpv4.OptDomainName(lease.Domain))
		out.UpdateOption(dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: []string{lease.Domain}}))
	}
	// RFC 6842: the identifier is echoed, though it chooses nothing.
	if id := request.Options.Get(dhcpv4.OptionClientIdentifier); len(id) > 0 {
		out.UpdateOption(dhcpv4.OptClientIdentifier(id))
	}
	return out
}
