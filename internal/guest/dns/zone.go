// Package dns answers guests for the names of their VPC, and passes other questions to the host's name servers.
package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// ttl is short because a name may pass to another VM.
const ttl = 10

// Zone is all that a server knows.
type Zone struct {
	// Domain is in lower case, without a last dot.
	Domain string `json:"domain"`
	// Ranges are the addresses about which no upstream is asked.
	Ranges    []netip.Prefix `json:"ranges"`
	Hosts     []Host         `json:"hosts"`
	Upstreams []netip.Addr   `json:"upstreams"`
}

// Host is a name in the domain. The name gives the first address, and each address gives the name.
type Host struct {
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses"`
}

// index is a Zone made ready for questions.
type index struct {
	Zone
	origin    string
	addresses map[string][]netip.Addr
	names     map[netip.Addr]string
}

func newIndex(zone Zone) *index {
	x := &index{Zone: zone, origin: zone.Domain + ".", addresses: map[string][]netip.Addr{}, names: map[netip.Addr]string{}}
	for _, host := range zone.Hosts {
		name := strings.ToLower(host.Name) + "." + x.origin
		if _, valid := dns.IsDomainName(name); !valid || len(host.Addresses) == 0 {
			continue
		}
		if !slices.Contains(x.addresses[name], host.Addresses[0]) {
			x.addresses[name] = append(x.addresses[name], host.Addresses[0])
		}
		for _, address := range host.Addresses {
			if x.names[address] == "" {
				x.names[address] = name
			}
		}
	}
	return x
}

// answer is nil if the question is not the zone's.
func (x *index) answer(query *dns.Msg) *dns.Msg {
	question := query.Question[0]
	name := strings.ToLower(question.Name)
	if dns.CountLabel(name) == 1 && x.addresses[name+x.origin] != nil {
		name += x.origin
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: ttl}
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable = true, true

	exists := false
	switch address := reversed(name); {
	case dns.IsSubDomain(x.origin, name):
		exists = x.addresses[name] != nil || name == x.origin
		if question.Qtype == dns.TypeA {
			for _, address := range x.addresses[name] {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
			}
		}
	case x.names[address] != "":
		exists = true
		if question.Qtype == dns.TypePTR {
			reply.Answer = append(reply.Answer, &dns.PTR{Hdr: header, Ptr: x.names[address]})
		}
	case !slices.ContainsFunc(x.Ranges, func(r netip.Prefix) bool { return r.Contains(address) }):
		return nil
	}
	if !exists {
		reply.Rcode = dns.RcodeNameError
	}
	return reply
}

// reversed is the address that a name under in-addr.arpa stands for, or else zero.
func reversed(name string) netip.Addr {
	text, found := strings.CutSuffix(name, ".in-addr.arpa.")
	backwards, err := netip.ParseAddr(text)
	if !found || err != nil || !backwards.Is4() {
		return netip.Addr{}
	}
	b := backwards.As4()
	return netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]})
}
