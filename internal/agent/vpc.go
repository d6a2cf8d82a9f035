package agent

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"drover/api/host"
)

type vpcSpec struct {
	CIDR  netip.Prefix `json:"cidr"`
	Peers []netip.Addr `json:"peers,omitempty"`
	NAT   bool         `json:"nat,omitempty"`
	// Transit is chosen when NAT is first turned on, and kept, so that it passes to no other VPC while still in use.
	Transit netip.Addr            `json:"transit,omitzero"`
	DNS     bool                  `json:"dns,omitempty"`
	Hosts   map[string]netip.Addr `json:"hosts,omitempty"`
}

type vpcTable = table[vpcSpec, host.VPC]

type vpcDriver struct{ *Agent }

func (d *vpcDriver) Ensure(ctx context.Context, r *record[vpcSpec]) (host.State, error) {
	s := d.lockSite(r.Name)
	defer s.Unlock()
	s.setVPC(r)
	if err := d.network.EnsureVPC(s.links); err != nil {
		return "", err
	}
	if r.Built {
		d.mend(ctx, s)
	}
	return host.Running, d.network.EnsureOutside(s.links)
}

func subnetsIn(vpc string) func(*record[subnetSpec]) bool {
	return func(r *record[subnetSpec]) bool { return r.Spec.VPC == vpc }
}

func (d *vpcDriver) CheckUnused(r *record[vpcSpec]) error {
	return cmp.Or(d.Subnets.mustGoFirst(subnetsIn(r.Name), "vpc", r.Name), d.SecurityGroups.mustGoFirst(groupsIn(r.Name), "vpc", r.Name))
}

func (d *vpcDriver) Remove(ctx context.Context, r *record[vpcSpec]) error {
	if r.State == host.Deleting {
		if err := cmp.Or(d.Subnets.awaitGone(ctx, subnetsIn(r.Name)), d.SecurityGroups.awaitGone(ctx, groupsIn(r.Name))); err != nil {
			return err
		}
	}
	s := d.lockSite(r.Name)
	defer s.Unlock()
	s.setVPC(r)
	if err := errors.Join(d.services.Remove(ctx, s.served), d.network.RemoveVPC(s.links)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.sites, r.Name)
	return nil
}

func (d *vpcDriver) Inspect(ctx context.Context, r *record[vpcSpec]) findings {
	s := d.lockSite(r.Name)
	defer s.Unlock()
	for _, advice := range d.network.Advice(s.links) {
		d.log.Warn("watchdog: advice", "kind", "vpc", "name", r.Name, "advice", advice)
	}
	s.filterDrift, s.outsideDrift = d.network.CheckVPC(s.links), d.network.CheckOutside(s.links)
	return findings{problems: slices.Concat(s.filterDrift, s.outsideDrift, d.services.CheckDNS(ctx, s.served))}
}

func (d *vpcDriver) View(r *record[vpcSpec]) host.VPC {
	return host.VPC{
		Status: r.status(), CIDR: r.Spec.CIDR.String(), Peers: texts(r.Spec.Peers),
		NAT: r.Spec.NAT, DNS: r.Spec.DNS, Domain: domainOf(r), Hosts: hostTexts(r.Spec.Hosts),
	}
}
