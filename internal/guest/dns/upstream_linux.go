package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const (
	port           = 53
	udpSockets     = 32
	tcpSockets     = 4
	attemptTimeout = 2 * time.Second

	// Sockets is how many HostSockets makes.
	Sockets = udpSockets + tcpSockets
)

// HostSockets makes the sockets through which a server in another namespace, and without privilege, reaches the
// name servers of this one. A socket stays in the namespace where it was made, and can be connected again and again.
// Each is locked to hear only port 53, so that it cannot hold a conversation with any other service of the host.
func HostSockets() (sockets []*os.File, err error) {
	fromNameServer := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: 0}, // the source port
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: port, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	filter := &unix.SockFprog{Len: uint16(len(fromNameServer)), Filter: &fromNameServer[0]}
	for err == nil && len(sockets) < Sockets {
		fd, kind := 0, unix.SOCK_DGRAM
		if len(sockets) >= udpSockets {
			kind = unix.SOCK_STREAM
		}
		if fd, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0); err == nil {
			sockets = append(sockets, os.NewFile(uintptr(fd), "upstream"))
			err = errors.Join(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter),
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LOCK_FILTER, 1))
		}
	}
	if err != nil {
		for _, socket := range sockets {
			socket.Close()
		}
		return nil, fmt.Errorf("making sockets for DNS: %w", err)
	}
	return sockets, nil
}

// ReadResolvConf returns the IPv4 name servers in a resolv.conf. As for libc, having none means this host.
func ReadResolvConf(path string) (servers []netip.Addr) {
	if conf, err := dns.ClientConfigFromFile(path); err == nil {
		for _, server := range conf.Servers {
			if address, err := netip.ParseAddr(server); err == nil && address.Is4() {
				servers = append(servers, address)
			}
		}
	}
	if servers == nil {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	return servers
}

// upstream lends out the idle sockets.
type upstream struct {
	udp, tcp chan *os.File
	// first counts up past servers that fail, so that later questions do not wait for them.
	first atomic.Uint32
}

func newUpstream(sockets []*os.File) *upstream {
	u := &upstream{udp: make(chan *os.File, udpSockets), tcp: make(chan *os.File, tcpSockets)}
	for _, socket := range sockets[:udpSockets] {
		u.udp <- socket
	}
	for _, socket := range sockets[udpSockets:] {
		u.tcp <- socket
	}
	return u
}

func (u *upstream) ask(ctx context.Context, query *dns.Msg, servers []netip.Addr, overTCP bool) (*dns.Msg, error) {
	idle := u.udp
	if overTCP {
		idle = u.tcp
	}
	var socket *os.File
	select {
	case socket = <-idle:
		defer func() { idle <- socket }()
	case <-ctx.Done():
		return nil, errors.New("too many questions are waiting for an upstream")
	}
	// Only the question goes on, under an id that the guest cannot know.
	sent := &dns.Msg{Question: query.Question}
	sent.Id, sent.RecursionDesired, sent.CheckingDisabled = dns.Id(), query.RecursionDesired, query.CheckingDisabled
	if edns := query.IsEdns0(); edns != nil {
		sent.SetEdns0(maxUDPSize, edns.Do())
	}
	err, first := errors.New("there is no upstream"), u.first.Load()
	for i := 0; i < len(servers) && ctx.Err() == nil; i++ {
		turn := (first + uint32(i)) % uint32(len(servers))
		reply, failure := exchange(ctx, socket, servers[turn], sent)
		if failure == nil {
			reply.Id = query.Id
			return reply, nil
		}
		err = fmt.Errorf("%s: %w", servers[turn], failure)
		u.first.Store(turn + 1)
	}
	return nil, err
}

func exchange(ctx context.Context, socket *os.File, server netip.Addr, query *dns.Msg) (*dns.Msg, error) {
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	fd := socket.Fd()
	defer disconnect(fd)
	if err := unix.Connect(int(fd), &unix.SockaddrInet4{Addr: server.As4(), Port: port}); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, err
	}
	client := dns.Client{Timeout: attemptTimeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	switch {
	case err != nil:
		return nil, err
	case reply.Rcode == dns.RcodeRefused:
		return nil, errors.New("it refused")
	case len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].Name, query.Question[0].Name):
		return nil, errors.New("it answered another question")
	}
	return reply, nil
}

// disconnect also gives up the socket's port, so that each question comes from a new, random one.
func disconnect(fd uintptr) {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
}
