package dhcp

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
)

// dnsmasqBase uses no capability: a ping would take CAP_NET_RAW, and a unicast offer CAP_NET_ADMIN.
const dnsmasqBase = `port=0
bind-interfaces
except-interface=lo
no-hosts
no-resolv
no-ping
dhcp-broadcast
dhcp-authoritative
dhcp-ignore-clid
dhcp-ignore-names
dhcp-ignore=tag:!known
dhcp-lease-max=65536
`

// DnsmasqConfig makes dnsmasq give the same leases on a link as the built-in server. The state needs a subnet.
func (s State) DnsmasqConfig(link string) []byte {
	conf := bytes.NewBufferString(dnsmasqBase)
	fmt.Fprintf(conf, "interface=%s\ndhcp-range=%s,static,%s,%d\n", link, s.Subnet.Network.Masked().Addr(), s.Subnet.netmask(), leaseSeconds)
	// Left alone, dnsmasq would name itself as everyone's router.
	conf.WriteString("dhcp-option=3\n")

	taken := map[netip.Addr]bool{}
	for _, host := range s.Hosts {
		if taken[host.IP] {
			fmt.Fprintf(conf, "\n# %s is left out: dnsmasq refuses to start if %s is reserved twice.\n", host.MAC, host.IP)
			continue
		}
		taken[host.IP] = true
		s.Subnet.lease(host).writeDnsmasq(conf)
	}
	return conf.Bytes()
}

func (l Lease) writeDnsmasq(conf *bytes.Buffer) {
	tag := "m" + strings.ReplaceAll(l.MAC, ":", "")
	fmt.Fprintf(conf, "\ndhcp-host=%s,set:%s,%s\n", l.MAC, tag, l.IP)
	option := func(code int, values ...string) {
		if len(values) > 0 {
			fmt.Fprintf(conf, "dhcp-option-force=tag:%s,%d,%s\n", tag, code, strings.Join(values, ","))
		}
	}
	var resolvers, routes []string
	for _, resolver := range l.DNS {
		resolvers = append(resolvers, resolver.String())
	}
	for _, route := range l.Routes {
		routes = append(routes, route.To.String(), route.Via.String())
	}
	option(6, resolvers...)
	option(121, routes...)
	if l.Router.IsValid() {
		option(3, l.Router.String())
	}
	if l.Hostname != "" {
		option(12, `"`+l.Hostname+`"`)
	}
	if l.Domain != "" {
		option(15, `"`+l.Domain+`"`)
		option(119, l.Domain)
	}
	if l.MTU != 0 {
		option(26, fmt.Sprint(l.MTU))
	}
}

// CurrentLeases drops from a dnsmasq lease file every line that no reservation backs.
func (s State) CurrentLeases(file []byte) []byte {
	var kept []byte
	for line := range bytes.Lines(file) {
		// A line is: expiry, MAC, address, host name, client identifier.
		if fields := strings.Fields(string(line)); len(fields) == 5 && bytes.HasSuffix(line, []byte("\n")) {
			if host, reserved := s.Host(fields[1]); reserved && host.IP.String() == fields[2] {
				kept = append(kept, line...)
			}
		}
	}
	return kept
}
