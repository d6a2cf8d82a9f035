//go:build linux

package services

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

var upstreams atomic.Uint32

// startUpstream serves on a loopback address outside the VPC. Its answer for big.example fits only TCP.
func startUpstream(t testing.TB) (address netip.Addr, clientPorts *sync.Map) {
	clientPorts = &sync.Map{}
	return serveUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		clientPorts.Store(w.RemoteAddr().String(), true)
		reply, name := new(dns.Msg).SetReply(query), query.Question[0].Name
		for i := 0; i == 0 || name == "big.example." && i < 100; i++ {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(203, 0, 113, byte(i+1))})
		}
		if w.RemoteAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	}), clientPorts
}

func serveUpstream(t testing.TB, handler dns.HandlerFunc) netip.Addr {
	testenv.Root(t)
	address := netip.AddrFrom4([4]byte{127, 0, 53, byte(upstreams.Add(1))})
	packets, err := net.ListenPacket("udp4", address.String()+":53")
	require.NoError(t, err)
	listener, err := net.Listen("tcp4", address.String()+":53")
	require.NoError(t, err)
	t.Cleanup(func() { packets.Close(); listener.Close() })
	go dns.ActivateAndServe(nil, packets, handler)  //nolint:errcheck // ends when closed
	go dns.ActivateAndServe(listener, nil, handler) //nolint:errcheck // ends when closed
	return address
}

func (g *standIn) dialDNS(network string) (conn *dns.Conn) {
	g.inside(g.ns, func() (err error) { conn, err = dns.Dial(network, "10.20.1.1:53"); return err })
	g.Cleanup(func() { conn.Close() })
	return conn
}

func (g *standIn) resolve(network, name string, kind uint16) *dns.Msg {
	client, conn := dns.Client{Timeout: patience}, g.dialDNS(network)
	defer conn.Close()
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, kind), conn)
	require.NoError(g, err, name)
	return reply
}

func summary(reply *dns.Msg) string {
	words := []string{dns.RcodeToString[reply.Rcode]}
	for _, record := range reply.Answer {
		words = append(words, dns.Field(record, 1))
	}
	return strings.Join(words, " ")
}

func TestNamesResolveWithoutTheAgent(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		upstream, clientPorts := startUpstream(t)
		r.config.Upstreams = []netip.Addr{netip.MustParseAddr("127.0.54.1"), upstream}
		r.ensure()
		r.vpc.Domain, r.vpc.Hosts = "vp-shop.internal", map[string]netip.Addr{"far": netip.MustParseAddr("10.20.1.77")}
		assert.NotEmpty(t, r.CheckDNS(t.Context(), r.vpc))
		r.ensure()
		assert.Empty(t, r.CheckDNS(t.Context(), r.vpc))
		assert.Empty(t, r.problems())
		r.Close()

		g := r.plug(r.vpc.Guests[0].NICs[0]).boot()
		lease := g.lease()
		assert.Equal(t, "[10.20.1.1] vp-shop.internal", fmt.Sprint(lease.DNS(), " ", lease.DomainName()))
		for _, network := range []string{"udp4", "tcp4"} {
			for question, want := range map[dns.Question]string{
				{Name: "I-Cart.vp-shop.internal.", Qtype: dns.TypeA}:    "NOERROR 10.20.1.10",
				{Name: "i-cart.vp-shop.internal.", Qtype: dns.TypeAAAA}: "NOERROR",
				{Name: "far.", Qtype: dns.TypeA}:                        "NOERROR 10.20.1.77",
				{Name: "nobody.vp-shop.internal.", Qtype: dns.TypeA}:    "NXDOMAIN",
				{Name: "12.2.20.10.in-addr.arpa.", Qtype: dns.TypePTR}:  "NOERROR i-cart.vp-shop.internal.",
				{Name: "99.2.20.10.in-addr.arpa.", Qtype: dns.TypePTR}:  "NXDOMAIN",
				{Name: "example.", Qtype: dns.TypeAXFR}:                 "REFUSED",
			} {
				assert.Equal(t, want, summary(g.resolve(network, question.Name, question.Qtype)), question.Name)
			}
			for range 70 {
				require.Equal(t, "NOERROR 203.0.113.1", summary(g.resolve(network, "www.example.", dns.TypeA)))
			}
		}
		ports := 0
		for range clientPorts.Range {
			ports++
		}
		assert.Greater(t, ports, 100, "a socket takes a new port for each question")
		assert.True(t, g.resolve("udp4", "big.example.", dns.TypeA).Truncated)
		assert.Len(t, g.resolve("tcp4", "big.example.", dns.TypeA).Answer, 100)

		r.restartAgent(r.config)
		r.config.Upstreams = r.config.Upstreams[:1]
		assert.NotEmpty(t, r.CheckDNS(t.Context(), r.vpc))
		r.ensure()
		assert.Equal(t, "SERVFAIL", summary(g.resolve("udp4", "www.example.", dns.TypeA)))
	})
}

func TestAFloodOfQueriesCostsOnlyItsSender(t *testing.T) {
	t.Parallel()
	r := newRig(t, BuiltIn)
	r.vpc.Domain, r.config.Upstreams = "vp-shop.internal", []netip.Addr{netip.MustParseAddr("127.0.54.1")}
	r.ensure()
	loud, quiet := r.plug(r.vpc.Guests[0].NICs[0]).boot(), r.plug(r.vpc.Guests[1].NICs[0]).boot()
	conn, client := loud.dialDNS("udp4"), dns.Client{Timeout: 500 * time.Millisecond}
	for range 20000 {
		if _, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("i-cart.", dns.TypeA), conn); err != nil &&
			strings.Contains(r.read(r.homeOf(r.vpc).path(logFile)), "too many queries") {
			assert.Equal(t, "NOERROR 10.20.1.10", summary(quiet.resolve("udp4", "i-cart.", dns.TypeA)))
			return
		}
	}
	t.Fatal("every query was answered")
}

func TestOneGuestCannotTakeEveryDNSConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, BuiltIn)
	r.vpc.Domain, r.config.Upstreams = "vp-shop.internal", []netip.Addr{netip.MustParseAddr("127.0.54.1")}
	r.ensure()
	loud, quiet := r.plug(r.vpc.Guests[0].NICs[0]).boot(), r.plug(r.vpc.Guests[1].NICs[0]).boot()
	client, query := dns.Client{Timeout: patience}, new(dns.Msg).SetQuestion("i-cart.", dns.TypeA)
	var held []*dns.Conn
	for {
		conn := loud.dialDNS("tcp4")
		if _, _, err := client.ExchangeWithConn(query, conn); err != nil {
			break
		}
		held = append(held, conn)
		require.Less(t, len(held), 128, "it has all that the VPC has")
	}
	assert.GreaterOrEqual(t, len(held), 16)
	assert.Equal(t, "NOERROR 10.20.1.10", summary(quiet.resolve("tcp4", "i-cart.", dns.TypeA)))
	held[0].Close()
	assert.Eventually(t, func() bool {
		_, _, err := client.ExchangeWithConn(query, loud.dialDNS("tcp4"))
		return err == nil
	}, patience, 10*time.Millisecond)
}
