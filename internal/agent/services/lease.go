package services

import (
	"fmt"

	"drover/internal/guest/dhcp"
)

// Lease returns what DHCP tells a guest's NIC.
func (v VPC) Lease(nic NIC) (dhcp.Lease, error) {
	for _, subnet := range v.Subnets {
		if subnet.ID != nic.SubnetID {
			continue
		}
		state, err := v.dhcpState(subnet)
		if lease, found := state.Lease(nic.MAC.String()); found || err != nil {
			return lease, err
		}
	}
	return dhcp.Lease{}, fmt.Errorf("%s has no DHCP reservation", nic.MAC)
}
