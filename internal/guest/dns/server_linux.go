package dns

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// The limits for each guest. Addresses that have no name, such as those of pods, share one allowance.
const (
	queriesPerSecond  = 200
	queryBurst        = 400
	forwardsAtOnce    = udpSockets / 2
	connectionsAtOnce = 16
)

const (
	maxConnections = 128
	maxUDPSize     = 1232
	forwardTimeout = 4 * time.Second
)

// Server answers on every address of its network namespace.
type Server struct {
	udp, tcp   *dns.Server
	upstream   *upstream
	onQuery    func()
	log        *slog.Logger
	complaints rate.Sometimes
	zone       atomic.Pointer[index]

	mu         sync.Mutex
	allowances map[netip.Addr]*allowance
}

type allowance struct {
	queries               *rate.Limiter
	forwards, connections *semaphore.Weighted
}

// Listen takes the DNS ports. The sockets are those of HostSockets, and onQuery hears of all activity.
func Listen(sockets []*os.File, onQuery func(), log *slog.Logger) (*Server, error) {
	packets, err := net.ListenPacket("udp4", fmt.Sprint(":", port))
	if err != nil {
		return nil, fmt.Errorf("opening the DNS port: %w", err)
	}
	listener, err := net.Listen("tcp4", fmt.Sprint(":", port))
	if err != nil {
		packets.Close()
		return nil, fmt.Errorf("opening the DNS port: %w", err)
	}
	s := &Server{upstream: newUpstream(sockets), onQuery: onQuery, log: log, allowances: map[netip.Addr]*allowance{}}
	s.complaints.Interval = time.Second
	s.udp = &dns.Server{PacketConn: packets, Handler: s, UDPSize: maxUDPSize, ReadTimeout: time.Hour}
	s.tcp = &dns.Server{Listener: fairListener{netutil.LimitListener(listener, maxConnections), s}, Handler: s}
	return s, nil
}

// Serve returns only if a socket fails.
func (s *Server) Serve() error {
	failed := make(chan error, 2)
	go func() { failed <- s.udp.ActivateAndServe() }()
	go func() { failed <- s.tcp.ActivateAndServe() }()
	return fmt.Errorf("serving DNS: %w", <-failed)
}

// SetZone takes effect with the next question.
func (s *Server) SetZone(zone Zone) {
	x := newIndex(zone)
	s.zone.Store(x)
	s.mu.Lock()
	defer s.mu.Unlock()
	for address := range s.allowances {
		if address.IsValid() && x.names[address] == "" {
			delete(s.allowances, address)
		}
	}
}

// Zone is what SetZone was last given, or nil.
func (s *Server) Zone() *Zone {
	if x := s.zone.Load(); x != nil {
		return &x.Zone
	}
	return nil
}

// ServeDNS answers one query.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	s.onQuery()
	zone := s.zone.Load()
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	if zone == nil || len(query.Question) != 1 {
		return
	}
	allowed := s.allowanceOf(zone, from.Addr())
	if !allowed.queries.Allow() {
		s.complain("dns query ignored", from.Addr(), "too many queries")
		return
	}
	_, overTCP := w.RemoteAddr().(*net.TCPAddr)
	reply := zone.answer(query)
	switch question := query.Question[0]; {
	case query.Opcode != dns.OpcodeQuery, question.Qclass != dns.ClassINET, question.Qtype == dns.TypeAXFR, question.Qtype == dns.TypeIXFR:
		reply = new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	case reply == nil:
		var err error
		if reply, err = s.forward(query, zone.Upstreams, overTCP, allowed); err != nil {
			s.complain("dns query not forwarded", from.Addr(), err.Error())
			reply = new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
		}
	}
	reply.Truncate(sizeLimit(query, overTCP))
	_ = w.WriteMsg(reply) // the guest asks again
}

func sizeLimit(query *dns.Msg, overTCP bool) int {
	if overTCP {
		return dns.MaxMsgSize
	}
	if edns := query.IsEdns0(); edns != nil {
		return min(int(edns.UDPSize()), maxUDPSize)
	}
	return dns.MinMsgSize
}

func (s *Server) forward(query *dns.Msg, servers []netip.Addr, overTCP bool, allowed *allowance) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(context.Background(), forwardTimeout)
	defer cancel()
	if err := allowed.forwards.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("waiting for the guest's earlier queries: %w", err)
	}
	defer allowed.forwards.Release(1)
	return s.upstream.ask(ctx, query, servers, overTCP)
}

func (s *Server) allowanceOf(zone *index, guest netip.Addr) *allowance {
	if zone == nil || zone.names[guest] == "" {
		guest = netip.Addr{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allowances[guest] == nil {
		s.allowances[guest] = &allowance{rate.NewLimiter(queriesPerSecond, queryBurst), semaphore.NewWeighted(forwardsAtOnce), semaphore.NewWeighted(connectionsAtOnce)}
	}
	return s.allowances[guest]
}

func (s *Server) complain(what string, from netip.Addr, why string) {
	s.complaints.Do(func() { s.log.Warn(what, "from", from, "reason", why) })
}
