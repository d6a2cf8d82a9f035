//go:build linux

package services

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// silence is how long something that should not come is waited for. A slow machine can only make such a check pass.
const silence = 200 * time.Millisecond

// crowd is one stand-in with many addresses. Each has a name, and so a guest's allowance.
type crowd struct {
	*standIn
	addresses []netip.Addr
}

func newCrowd(t *testing.T, size int, upstream netip.Addr) crowd {
	r := newRig(t, BuiltIn)
	r.vpc.Domain, r.vpc.Hosts, r.config.Upstreams = "vp-shop.internal", map[string]netip.Addr{}, []netip.Addr{upstream}
	c := crowd{standIn: r.plug(r.vpc.Guests[0].NICs[0])}
	for i := range size {
		address := netip.AddrFrom4([4]byte{10, 20, 1, byte(100 + i)})
		r.vpc.Hosts[fmt.Sprint("member", i)], c.addresses = address, append(c.addresses, address)
		r.inside(c.ns, func() error { return addAddress("eth0", address.String()+"/24") })
	}
	r.ensure()
	return c
}

// ask sends the nth question on a connection of its own, from each address in turn.
func (c crowd) ask(network string, n int, name string) (conn *dns.Conn) {
	from := c.addresses[n%len(c.addresses)].AsSlice()
	sources := map[string]net.Addr{"udp4": &net.UDPAddr{IP: from}, "tcp4": &net.TCPAddr{IP: from}}
	client := dns.Client{Net: network, Dialer: &net.Dialer{LocalAddr: sources[network], Timeout: patience}}
	c.inside(c.ns, func() (err error) { conn, err = client.Dial("10.20.1.1:53"); return err })
	c.Cleanup(func() { conn.Close() })
	require.NoError(c, conn.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)))
	return conn
}

func answerWithin(conn *dns.Conn, timeout time.Duration) string {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	reply, err := conn.ReadMsg()
	if os.IsTimeout(err) {
		return "silence"
	} else if err != nil {
		return err.Error()
	}
	return summary(reply)
}

func TestDNSConnectionsBeyondTheVPCsLimitWait(t *testing.T) {
	t.Parallel()
	const limit = 128
	c := newCrowd(t, 10, netip.MustParseAddr("127.0.54.1"))
	var held []*dns.Conn
	for n := range limit {
		held = append(held, c.ask("tcp4", n, "i-cart."))
		require.Equal(t, "NOERROR 10.20.1.10", answerWithin(held[n], patience))
	}
	waiting := c.ask("tcp4", limit, "i-cart.")
	require.Equal(t, "silence", answerWithin(waiting, silence))
	assert.Equal(t, "NOERROR 10.20.1.10", answerWithin(c.ask("udp4", 0, "i-cart."), patience))
	held[0].Close()
	assert.Equal(t, "NOERROR 10.20.1.10", answerWithin(waiting, patience))
}

func TestQuestionsBeyondTheLimitsWaitForTheUpstream(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		network       string
		guests, limit int
	}{"a VPC over UDP": {"udp4", 3, 32}, "a VPC over TCP": {"tcp4", 3, 4}, "one guest": {"udp4", 1, 16}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			arrived, held := make(chan struct{}, test.limit+1), make(chan struct{})
			release := sync.OnceFunc(func() { close(held) })
			defer release()
			c := newCrowd(t, test.guests, serveUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
				arrived <- struct{}{}
				<-held
				_ = w.WriteMsg(new(dns.Msg).SetReply(query))
			}))
			var asking []*dns.Conn
			for n := range test.limit + 1 {
				asking = append(asking, c.ask(test.network, n, "www.example."))
			}
			require.Eventually(t, func() bool { return len(arrived) >= test.limit }, patience, time.Millisecond)
			assert.Equal(t, "NOERROR 10.20.1.10", answerWithin(c.ask(test.network, 0, "i-cart."), patience), "the VPC's own names do not wait")
			time.Sleep(silence)
			require.Len(t, arrived, test.limit)
			release()
			for _, conn := range asking {
				assert.Equal(t, "NOERROR", answerWithin(conn, patience))
			}
		})
	}
}

func TestWaitingQuestionsFailWithASilentUpstreamAndLaterOnesSucceed(t *testing.T) {
	t.Parallel()
	c := newCrowd(t, 7, serveUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		if query.Question[0].Name == "www.example." {
			_ = w.WriteMsg(new(dns.Msg).SetReply(query))
		}
	}))
	// Each question holds a socket for half of its time limit, so a third of these never get one.
	var asking []*dns.Conn
	for network, sockets := range map[string]int{"udp4": 32, "tcp4": 4} {
		for n := range 3 * sockets {
			asking = append(asking, c.ask(network, n, "silent.example."))
		}
	}
	for _, conn := range asking {
		require.Equal(t, "SERVFAIL", answerWithin(conn, patience))
	}
	for n := range 32 {
		for _, network := range []string{"udp4", "tcp4"} {
			require.Equal(t, "NOERROR", answerWithin(c.ask(network, n, "www.example."), patience))
		}
	}
}
