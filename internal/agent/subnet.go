package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"drover/api/host"
	"drover/internal/agent/network"
	"drover/internal/agent/services"
)

type subnetSpec struct {
	VPC         string       `json:"vpc"`
	Mode        network.Mode `json:"mode"`
	VNI         int          `json:"vni,omitempty"`
	Uplink      string       `json:"uplink,omitempty"`
	CIDR        netip.Prefix `json:"cidr"`
	InterfaceIP netip.Addr   `json:"interface_ip"`
	// Gateway is where guests send their default route. Unless DefaultRoute is set, that is InterfaceIP.
	DefaultRoute bool         `json:"default_route,omitempty"`
	Gateway      netip.Addr   `json:"gateway"`
	MTU          int          `json:"mtu"`
	DNS          []netip.Addr `json:"dns,omitempty"`
	DHCPInstance string       `json:"dhcp_instance"`
}

type subnetTable = table[subnetSpec, host.Subnet]

func subnetLinks(r *record[subnetSpec]) network.Subnet {
	spec := r.Spec
	return network.Subnet{
		ID: r.ID, Name: r.Name, Mode: spec.Mode, VNI: spec.VNI, Uplink: spec.Uplink,
		CIDR: spec.CIDR, InterfaceIP: spec.InterfaceIP, MTU: spec.MTU,
	}
}

func subnetService(r *record[subnetSpec], vpc netip.Prefix) services.Subnet {
	spec := r.Spec
	served := services.Subnet{
		ID: r.ID, Bridge: subnetLinks(r).Bridge(), Instance: spec.DHCPInstance,
		CIDR: spec.CIDR, InterfaceIP: spec.InterfaceIP, Gateway: spec.Gateway, DNS: spec.DNS, MTU: spec.MTU,
	}
	if spec.Mode != network.Bridged {
		served.VPCRoute = vpc
	}
	return served
}

type subnetDriver struct{ *Agent }

func (d *subnetDriver) Ensure(ctx context.Context, r *record[subnetSpec]) (host.State, error) {
	if _, err := d.VPCs.awaitBuilt(ctx, r.Spec.VPC); err != nil {
		return "", err
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	s.addSubnet(r)
	if r.Built {
		d.mend(ctx, s)
	}
	err := d.network.EnsureSubnet(s.links, subnetLinks(r))
	if err == nil {
		err = d.services.Ensure(ctx, s.served)
	}
	if err != nil && !r.Built {
		s.dropSubnet(r) // at once, or its neighbours would fail on it
	}
	return host.Running, err
}

func vmsIn(subnet string) func(*record[vmSpec]) bool {
	return func(r *record[vmSpec]) bool {
		return slices.ContainsFunc(r.Spec.NICs, func(nic nicSpec) bool { return nic.Subnet == subnet })
	}
}

func (d *subnetDriver) CheckUnused(r *record[subnetSpec]) error {
	return d.VMs.mustGoFirst(vmsIn(r.Name), "subnet", r.Name)
}

func (d *subnetDriver) Remove(ctx context.Context, r *record[subnetSpec]) error {
	if r.State == host.Deleting {
		if err := d.VMs.awaitGone(ctx, vmsIn(r.Name)); err != nil {
			return err
		}
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	if !s.built() {
		return nil
	}
	s.dropSubnet(r)
	return errors.Join(d.services.Withdraw(ctx, s.served), d.network.RemoveSubnet(s.links, subnetLinks(r)))
}

func (d *subnetDriver) Inspect(ctx context.Context, r *record[subnetSpec]) findings {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	return findings{problems: slices.Concat(
		d.network.CheckSubnet(s.links, subnetLinks(r)),
		d.services.CheckSubnet(ctx, s.served, subnetService(r, s.links.CIDR)),
	)}
}

func (d *subnetDriver) View(r *record[subnetSpec]) host.Subnet {
	spec := r.Spec
	view := host.Subnet{
		Status: r.status(), VPC: spec.VPC, Mode: string(spec.Mode), VXLANID: spec.VNI, LocalIface: spec.Uplink,
		InterfaceIP: spec.InterfaceIP.String(), CIDR: spec.CIDR.String(), DefaultRoute: spec.DefaultRoute,
		MTU: spec.MTU, DNS: texts(spec.DNS), Bridge: subnetLinks(r).Bridge(), DHCPSocket: d.services.SocketPath(spec.DHCPInstance),
	}
	if spec.DefaultRoute {
		view.Gateway = spec.Gateway.String()
	}
	return view
}
