package dhcp

import (
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// Server answers on every link of its network namespace. One socket serves them all and links are known by name,
// so a link that is made again is served at once. It limits no rate: the firewall does that, for dnsmasq too.
type Server struct {
	conn    *net.UDPConn
	packets *ipv4.PacketConn
	tableOf func(link string) *Table
	log     *slog.Logger

	complaints rate.Sometimes
}

type client struct{ link, mac string }

// Listen takes the DHCP port. tableOf returns nil for a link that is not to be served.
func Listen(tableOf func(link string) *Table, log *slog.Logger) (*Server, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: dhcpv4.ServerPort})
	if err != nil {
		return nil, fmt.Errorf("opening the DHCP port: %w", err)
	}
	s := &Server{conn: conn, packets: ipv4.NewPacketConn(conn), tableOf: tableOf, log: log}
	s.complaints.Interval = time.Second
	if err := s.packets.SetControlMessage(ipv4.FlagInterface, true); err != nil {
		conn.Close()
		return nil, fmt.Errorf("opening the DHCP port: %w", err)
	}
	return s, nil
}

// Serve returns only if the socket fails.
func (s *Server) Serve() error {
	packet := make([]byte, 1500)
	for {
		n, arrival, _, err := s.packets.ReadFrom(packet)
		if err != nil {
			return fmt.Errorf("reading DHCP requests: %w", err)
		}
		if request := parseRequest(packet[:n]); request != nil && arrival != nil {
			s.handle(request, arrival.IfIndex)
		}
	}
}

func (s *Server) handle(request *dhcpv4.DHCPv4, linkIndex int) {
	from := client{s.linkName(linkIndex), request.ClientHWAddr.String()}
	table := s.tableOf(from.link)
	if table == nil {
		return
	}
	state := table.State()
	host, reserved := state.Host(from.mac)
	if !reserved || state.Subnet == nil {
		s.complain("dhcp request ignored", from, "no reservation")
		return
	}
	out := reply(request, state.Subnet.InterfaceIP, state.Subnet.lease(host))
	if out == nil {
		return
	}
	to := &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
	if request.ClientIPAddr.Equal(out.YourIPAddr) {
		to.IP = out.YourIPAddr
	}
	if _, err := s.packets.WriteTo(out.ToBytes(), &ipv4.ControlMessage{IfIndex: linkIndex, Src: out.ServerIPAddr}, to); err != nil {
		s.complain("dhcp reply failed", from, err.Error())
		return
	}
	s.log.Info("dhcp reply sent", "type", out.MessageType().String(), "link", from.link, "mac", host.MAC, "ip", host.IP, "vm", host.VM)
}

func (s *Server) complain(what string, from client, why string) {
	s.complaints.Do(func() { s.log.Warn(what, "link", from.link, "mac", from.mac, "reason", why) })
}

// linkName is empty for a link that is gone. net.InterfaceByIndex would list every link for every packet.
func (s *Server) linkName(index int) (name string) {
	raw, err := s.conn.SyscallConn()
	if err != nil {
		return ""
	}
	var link unix.Ifreq
	link.SetUint32(uint32(index))
	_ = raw.Control(func(fd uintptr) {
		if unix.IoctlIfreq(int(fd), unix.SIOCGIFNAME, &link) == nil {
			name = link.Name()
		}
	})
	return name
}
