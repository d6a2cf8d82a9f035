//go:build linux

package services

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"drover/internal/guest/dhcp"
)

// CheckSubnet says how the subnet's DHCP server differs from the plan. It changes nothing.
func (m *Manager) CheckSubnet(ctx context.Context, vpc VPC, subnet Subnet) []string {
	want, err := vpc.dhcpState(subnet)
	if err != nil {
		return []string{fmt.Sprintf("dhcp settings unreadable in database: %v", err)}
	}
	helper := m.supervisor(vpc)
	answer, err := helper.ask(ctx, request{Subnet: subnet.Instance})
	var served dhcp.State
	if err == nil {
		served, err = m.servedState(ctx, subnet.Instance)
	}
	if err != nil {
		return []string{fmt.Sprintf("dhcp server unreachable: %v", err)}
	}
	return slices.Concat(answer.Problems, helper.home.checkSubnet(subnet.Instance),
		compareSettings(served.Subnet, *want.Subnet), compareHosts(served, want))
}

func (h home) checkSubnet(instance string) (problems []string) {
	endings := []string{stateEnding}
	if h.manager.dnsmasq != "" {
		endings = append(endings, dnsmasqEndings...)
	}
	for _, ending := range endings {
		path, _ := h.link(instance, ending)
		if _, err := os.Stat(path); err != nil && ending == confEnding {
			problems = append(problems, fmt.Sprintf("dnsmasq config missing (%s): %v", path, err))
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("dhcp file missing (%s): %v", path, err))
		}
	}
	return problems
}

func compareSettings(served *dhcp.Subnet, want dhcp.Subnet) []string {
	if served == nil {
		return []string{"dhcp server has no subnet configuration: it serves nothing"}
	}
	servedText, _ := json.Marshal(served)
	wantText, _ := json.Marshal(want)
	if slices.Equal(servedText, wantText) {
		return nil
	}
	return []string{fmt.Sprintf("dhcp subnet configuration diverges: server serves %s, database says %s", servedText, wantText)}
}

func compareHosts(served, want dhcp.State) (problems []string) {
	report := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	for _, host := range want.Hosts {
		got, found := served.Host(host.MAC)
		if !found {
			report("dhcp reservation missing on the server: %s → %s (vm %s)", host.MAC, host.IP, host.VM)
			continue
		}
		if got.IP != host.IP {
			report("dhcp reservation diverges for %s: server serves %s, database says %s (vm %s)", host.MAC, got.IP, host.IP, host.VM)
		}
		if got.DefaultRoute != host.DefaultRoute {
			report("dhcp default route diverges for %s: server says %t, database says %t (vm %s)", host.MAC, got.DefaultRoute, host.DefaultRoute, host.VM)
		}
		if got.VM != host.VM {
			report("dhcp host name diverges for %s: server says %q, database says %q", host.MAC, got.VM, host.VM)
		}
	}
	for _, host := range served.Hosts {
		if _, found := want.Host(host.MAC); !found {
			report("stale dhcp reservation on the server: %s → %s (vm %s)", host.MAC, host.IP, host.VM)
		}
	}
	return problems
}

// CheckGuest says how the guest's metadata differs from the plan. It changes nothing.
func (m *Manager) CheckGuest(ctx context.Context, vpc VPC, guest Guest) (problems []string) {
	helper, want := m.supervisor(vpc), guest.identity()
	if answer, err := helper.ask(ctx, request{Guest: guest.Name}); err != nil {
		problems = append(problems, fmt.Sprintf("metadata server unreachable: %v", err))
	} else if answer.Guest.InstanceID != want.InstanceID || !slices.Equal(answer.Guest.IPs, want.IPs) {
		problems = append(problems, fmt.Sprintf("metadata server does not serve instance %s to %v", want.InstanceID, want.IPs))
	}
	folders, err := helper.home.guestFolders(guest)
	if err != nil {
		return append(problems, fmt.Sprintf("metadata unreadable in database: %v", err))
	}
	for _, folder := range folders {
		err := folder.who.searchable().check(folder.dir)
		for _, name := range slices.Sorted(maps.Keys(folder.files)) {
			if err == nil {
				err = checkFile(filepath.Join(folder.dir, name), folder.files[name], folder.who)
			}
		}
		if err != nil {
			problems = append(problems, fmt.Sprintf("metadata documents diverge: %v", err))
		}
	}
	return problems
}
