package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"drover/api/host"
	"drover/internal/agent/network"
)

// mappingSpec is a port forward, or without a protocol a floating IP.
type mappingSpec struct {
	VM        string           `json:"vm"`
	VPC       string           `json:"vpc"`
	Protocol  network.Protocol `json:"protocol,omitempty"`
	Address   netip.Addr       `json:"address,omitzero"`
	Port      uint16           `json:"port,omitempty"`
	Transit   netip.Addr       `json:"transit"`
	Guest     netip.Addr       `json:"guest"`
	GuestPort uint16           `json:"guest_port,omitempty"`
}

type (
	forwardTable  = table[mappingSpec, host.PortForward]
	floatingTable = table[mappingSpec, host.FloatingIP]
)

// addMapping keeps the plan in an order that a restart does not change, or the rules would seem to have drifted.
func (s *site) addMapping(r *record[mappingSpec]) {
	s.dropMapping(r)
	spec := r.Spec
	s.links.Mappings = append(s.links.Mappings, network.Mapping{
		Protocol: spec.Protocol, Address: spec.Address, Port: spec.Port, Transit: spec.Transit, Guest: spec.Guest, GuestPort: spec.GuestPort,
	})
	slices.SortFunc(s.links.Mappings, func(a, b network.Mapping) int { return a.Transit.Compare(b.Transit) })
}

func (s *site) dropMapping(r *record[mappingSpec]) {
	s.links.Mappings = slices.DeleteFunc(slices.Clone(s.links.Mappings), func(m network.Mapping) bool { return m.Transit == r.Spec.Transit })
}

type mappingDriver struct{ *Agent }

func (d mappingDriver) Ensure(ctx context.Context, r *record[mappingSpec]) (host.State, error) {
	if !r.Built {
		if _, err := d.VMs.awaitBuilt(ctx, r.Spec.VM); err != nil {
			return "", err
		}
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	s.addMapping(r)
	err := d.network.EnsureOutside(s.links)
	if err == nil {
		s.outsideDrift = nil
	} else if !r.Built {
		s.dropMapping(r) // at once, or its neighbours would fail on it
	}
	return host.Running, err
}

func (d mappingDriver) Remove(_ context.Context, r *record[mappingSpec]) error {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	if !s.built() {
		return nil
	}
	s.dropMapping(r)
	return d.network.EnsureOutside(s.links)
}

func (d mappingDriver) Inspect(_ context.Context, r *record[mappingSpec]) findings {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	return findings{problems: s.outsideDrift}
}

func (mappingDriver) CheckUnused(*record[mappingSpec]) error { return nil }

// deleteMappings runs when a VM is deleted: its address may pass to another, which must not inherit its visitors.
func (a *Agent) deleteMappings(ctx context.Context, vm *record[vmSpec]) error {
	if vm.State != host.Deleting {
		return nil // after a rollback they fail, and say why
	}
	its := func(r *record[mappingSpec]) bool { return r.Spec.VM == vm.Name }
	return errors.Join(a.PortForwards.deleteAll(ctx, its), a.FloatingIPs.deleteAll(ctx, its))
}

type forwardDriver struct{ mappingDriver }

func (forwardDriver) View(r *record[mappingSpec]) host.PortForward {
	spec := r.Spec
	view := host.PortForward{
		Status: r.status(), VM: spec.VM, Protocol: protocolNames[spec.Protocol],
		HostPort: int(spec.Port), GuestIP: spec.Guest.String(), Port: int(spec.GuestPort),
	}
	if spec.Address.IsValid() {
		view.HostIP = spec.Address.String()
	}
	return view
}

type floatingDriver struct{ mappingDriver }

func (floatingDriver) View(r *record[mappingSpec]) host.FloatingIP {
	return host.FloatingIP{Status: r.status(), VM: r.Spec.VM, IP: r.Spec.Address.String(), GuestIP: r.Spec.Guest.String()}
}
