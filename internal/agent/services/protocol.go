//go:build linux

package services

import (
	"fmt"
	"net/netip"
	"path/filepath"

	"drover/internal/guest/dhcp"
	"drover/internal/guest/dns"
	"drover/internal/guest/metadata"
)

// protocolVersion covers the messages here and the layout of a home. A helper of another version is replaced,
// so raise it too for a fix that running helpers must get.
const protocolVersion = 3

// request is what the agent sends on a helper's private socket, one to a connection. At most one field is set.
type request struct {
	Apply *orders `json:"apply,omitempty"`
	// Listen names the instance whose control socket comes with the request.
	Listen string `json:"listen,omitempty"`
	// Log means that a new log file comes with the request.
	Log bool `json:"log,omitempty"`
	// Subnet and Guest ask about one, by instance or by name.
	Subnet string `json:"subnet,omitempty"`
	Guest  string `json:"guest,omitempty"`
	// Zone asks what DNS serves.
	Zone bool `json:"zone,omitempty"`
}

type response struct {
	Identity identity       `json:"identity"`
	Error    string         `json:"error,omitempty"`
	Problems []string       `json:"problems,omitempty"`
	Guest    metadata.Guest `json:"guest,omitzero"`
	Zone     *dns.Zone      `json:"zone,omitempty"`
}

// identity is what only a new process can change.
type identity struct {
	Version int `json:"version"`
	// Namespace is the inode of the network namespace.
	Namespace uint64 `json:"namespace"`
	Backend   string `json:"backend"`
	DNS       bool   `json:"dns"`
}

// orders are all that a helper is to serve.
type orders struct {
	Subnets []subnetOrders   `json:"subnets"`
	Guests  []metadata.Guest `json:"guests"`
	Zone    *dns.Zone        `json:"zone,omitempty"`
}

type subnetOrders struct {
	Instance string     `json:"instance"`
	Bridge   string     `json:"bridge"`
	State    dhcp.State `json:"state"`
}

func (v VPC) orders() (orders, error) {
	var all orders
	for _, subnet := range v.Subnets {
		state, err := v.dhcpState(subnet)
		if err == nil {
			err = checkFileName(subnet.Instance)
		}
		if err != nil {
			return orders{}, fmt.Errorf("subnet %s: %w", subnet.CIDR, err)
		}
		all.Subnets = append(all.Subnets, subnetOrders{subnet.Instance, subnet.Bridge, state})
	}
	holders := map[netip.Addr]string{}
	for _, guest := range v.Guests {
		if err := checkFileName(guest.Name); err != nil {
			return orders{}, err
		}
		for _, nic := range guest.NICs {
			if other, held := holders[nic.IP]; held {
				return orders{}, fmt.Errorf("vms %s and %s both have the address %s", other, guest.Name, nic.IP)
			}
			holders[nic.IP] = guest.Name
		}
		all.Guests = append(all.Guests, guest.identity())
	}
	return all, nil
}

func checkFileName(name string) error {
	if name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name {
		return fmt.Errorf("%q cannot name a file", name)
	}
	return nil
}

func (v VPC) dhcpState(subnet Subnet) (dhcp.State, error) {
	var hosts []dhcp.Host
	for _, guest := range v.Guests {
		for _, nic := range guest.NICs {
			if nic.SubnetID == subnet.ID {
				hosts = append(hosts, dhcp.Host{MAC: nic.MAC.String(), IP: nic.IP, VM: guest.Name, DefaultRoute: nic.Primary})
			}
		}
	}
	if v.Domain != "" {
		subnet.DNS = []netip.Addr{subnet.InterfaceIP}
	}
	return dhcp.NewState(dhcp.Subnet{
		Network: subnet.CIDR, InterfaceIP: subnet.InterfaceIP, VPCRoute: subnet.VPCRoute, DefaultGateway: subnet.Gateway,
		DNS: append([]netip.Addr{}, subnet.DNS...), MTU: subnet.MTU, Domain: v.Domain,
	}, hosts)
}

func (g Guest) identity() metadata.Guest {
	guest := metadata.Guest{Name: g.Name, InstanceID: g.InstanceID}
	for _, nic := range g.NICs {
		guest.IPs = append(guest.IPs, nic.IP)
	}
	return guest
}

func (g Guest) documents() (metadata.Documents, error) {
	instance := metadata.Instance{Name: g.Name, ID: g.InstanceID, UserData: g.UserData, SSHKey: g.SSHKey, PasswordHash: g.PasswordHash}
	for _, nic := range g.NICs {
		instance.MACs = append(instance.MACs, nic.MAC)
	}
	return instance.Documents()
}
