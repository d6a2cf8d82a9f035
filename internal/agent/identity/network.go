package identity

import (
	"cmp"
	"fmt"
	"strings"

	"drover/internal/guest/dhcp"
)

// ipCommands apply a lease. They are for `ip -batch`, once the NIC's name has been added to each line.
func ipCommands(lease dhcp.Lease) string {
	lines := []string{
		fmt.Sprintf("link set mtu %d up dev", cmp.Or(lease.MTU, 1500)),
		fmt.Sprintf("address add %s/%s broadcast + dev", lease.IP, lease.Netmask),
	}
	for _, route := range lease.Routes {
		lines = append(lines, fmt.Sprintf("route append %s via %s onlink dev", route.To, route.Via))
	}
	return strings.Join(lines, "\n")
}

// resolvConf follows the lease that has the default route.
func resolvConf(leases []dhcp.Lease) string {
	var conf strings.Builder
	for _, lease := range leases {
		if !lease.Router.IsValid() {
			continue
		}
		if lease.Domain != "" {
			fmt.Fprintln(&conf, "search", lease.Domain)
		}
		for _, server := range lease.DNS {
			fmt.Fprintln(&conf, "nameserver", server)
		}
	}
	return conf.String()
}
