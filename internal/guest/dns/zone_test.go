package dns

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

func FuzzQuestion(f *testing.F) {
	zone := newIndex(Zone{
		Domain: "vp.internal", Ranges: []netip.Prefix{netip.MustParsePrefix("10.20.0.0/16")},
		Hosts: []Host{{"web", []netip.Addr{netip.MustParseAddr("10.20.1.2")}}},
	})
	for name, kind := range map[string]uint16{"WEB.": dns.TypeA, "web.vp.internal.": dns.TypeA, "2.1.20.10.in-addr.arpa.": dns.TypePTR} {
		packet, err := new(dns.Msg).SetQuestion(name, kind).Pack()
		require.NoError(f, err)
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		var query dns.Msg
		if query.Unpack(packet) != nil || len(query.Question) != 1 {
			return
		}
		if reply := zone.answer(&query); reply != nil {
			_, err := reply.Pack()
			require.NoError(t, err)
			require.LessOrEqual(t, len(reply.Answer), 1)
		}
	})
}
