//go:build linux

package services

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/guest/dns"
)

const resolvConf = "/etc/resolv.conf"

// zone is nil for a VPC without DNS.
func (m *Manager) zone(vpc VPC) *dns.Zone {
	if vpc.Domain == "" {
		return nil
	}
	zone := &dns.Zone{Domain: vpc.Domain, Upstreams: m.config.Upstreams}
	if len(zone.Upstreams) == 0 {
		zone.Upstreams = dns.ReadResolvConf(resolvConf)
	}
	for _, subnet := range vpc.Subnets {
		zone.Ranges = append(zone.Ranges, subnet.CIDR)
	}
	for _, guest := range vpc.Guests {
		host := dns.Host{Name: guest.Name}
		for _, nic := range guest.NICs {
			if nic.Primary {
				host.Addresses = slices.Insert(host.Addresses, 0, nic.IP)
			} else {
				host.Addresses = append(host.Addresses, nic.IP)
			}
		}
		zone.Hosts = append(zone.Hosts, host)
	}
	// The plan's order changes with a restart, and that is no drift.
	slices.SortFunc(zone.Ranges, netip.Prefix.Compare)
	slices.SortFunc(zone.Hosts, func(a, b dns.Host) int { return strings.Compare(a.Name, b.Name) })
	for _, name := range slices.Sorted(maps.Keys(vpc.Hosts)) {
		if !slices.ContainsFunc(vpc.Guests, func(g Guest) bool { return strings.EqualFold(g.Name, name) }) {
			zone.Hosts = append(zone.Hosts, dns.Host{Name: name, Addresses: []netip.Addr{vpc.Hosts[name]}})
		}
	}
	return zone
}

// CheckDNS says how the VPC's name server differs from the plan. It changes nothing.
func (m *Manager) CheckDNS(ctx context.Context, vpc VPC) []string {
	if vpc.Domain == "" || len(vpc.Subnets) == 0 {
		return nil
	}
	answer, err := m.supervisor(vpc).ask(ctx, request{Zone: true})
	if err != nil {
		return []string{fmt.Sprintf("dns server unreachable: %v", err)}
	}
	served, _ := json.Marshal(answer.Zone)
	if want, _ := json.Marshal(m.zone(vpc)); !slices.Equal(served, want) {
		return []string{"dns names or upstreams diverge"}
	}
	return nil
}
