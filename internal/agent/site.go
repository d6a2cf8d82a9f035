package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"drover/internal/agent/network"
	"drover/internal/agent/services"
)

// site is the plan of one VPC on this host: what has been built there, or is being built.
// Its lock orders all work on the VPC's namespace, and is taken before the agent's.
type site struct {
	sync.Mutex
	links  network.VPC
	served services.VPC
	// A VPC's groups share one filter and its mappings one way out. A patrol inspects the VPC first, and they report what it found.
	filterDrift, outsideDrift []string
}

// lockSite returns the locked site of a VPC. It is empty until the VPC is built.
func (a *Agent) lockSite(vpc string) *site {
	a.mu.Lock()
	s := a.siteOf(vpc)
	a.mu.Unlock()
	s.Lock()
	return s
}

func (a *Agent) siteOf(vpc string) *site {
	if a.sites[vpc] == nil {
		a.sites[vpc] = &site{links: network.VPC{AgentPorts: []uint16{uint16(a.cfg.API.Port), uint16(a.cfg.Prometheus.Port)}}}
	}
	return a.sites[vpc]
}

// layOutSites plans everything that was built before this start.
func (a *Agent) layOutSites() error {
	for _, r := range a.VPCs.records {
		if r.Built {
			a.siteOf(r.Name).setVPC(r)
		}
	}
	for _, r := range a.Subnets.records {
		if r.Built {
			a.siteOf(r.Spec.VPC).addSubnet(r)
		}
	}
	for _, r := range a.SecurityGroups.records {
		if r.Built {
			a.siteOf(r.Spec.VPC).addGroup(r)
		}
	}
	for _, r := range a.mappings() {
		if r.Built {
			a.siteOf(r.Spec.VPC).addMapping(r)
		}
	}
	for _, r := range a.VMs.records {
		if !r.Built {
			continue
		}
		guest, err := a.guestOf(r)
		if err != nil {
			return fmt.Errorf("vm %q: %w", r.Name, err)
		}
		a.siteOf(r.Spec.VPC).addGuest(r, guest)
	}
	return nil
}

func (s *site) setVPC(r *record[vpcSpec]) {
	s.links.ID, s.links.Name, s.links.CIDR, s.links.Peers = r.ID, r.Name, r.Spec.CIDR, r.Spec.Peers
	s.links.NAT = netip.Addr{}
	if r.Spec.NAT {
		s.links.NAT = r.Spec.Transit
	}
	s.served.ID, s.served.Name, s.served.Domain, s.served.Hosts = r.ID, r.Name, domainOf(r), r.Spec.Hosts
}

func (s *site) addSubnet(r *record[subnetSpec]) {
	s.dropSubnet(r)
	s.links.Subnets = append(s.links.Subnets, subnetLinks(r))
	s.served.Subnets = append(s.served.Subnets, subnetService(r, s.links.CIDR))
}

// dropSubnet and dropGuest copy, since a plan that was handed out must not change.
func (s *site) dropSubnet(r *record[subnetSpec]) {
	s.links.Subnets = slices.DeleteFunc(slices.Clone(s.links.Subnets), func(subnet network.Subnet) bool { return subnet.ID == r.ID })
	s.served.Subnets = slices.DeleteFunc(slices.Clone(s.served.Subnets), func(subnet services.Subnet) bool { return subnet.ID == r.ID })
}

func (s *site) addGuest(r *record[vmSpec], guest services.Guest) {
	s.dropGuest(r)
	s.links.Ports = append(s.links.Ports, portsOf(r)...)
	s.served.Guests = append(s.served.Guests, guest)
}

func (s *site) dropGuest(r *record[vmSpec]) {
	s.links.Ports = slices.DeleteFunc(slices.Clone(s.links.Ports), func(port network.Port) bool { return port.VM == r.Name })
	s.served.Guests = slices.DeleteFunc(slices.Clone(s.served.Guests), func(guest services.Guest) bool { return guest.Name == r.Name })
}

// mend rebuilds all of a site for the sake of one resource, whose drift may come from another's: a lost bridge unplugs every tap.
// It goes on past what fails, so that one broken subnet holds up no other. Whether it helped shows in what the caller does next.
func (a *Agent) mend(ctx context.Context, s *site) {
	err := a.network.EnsureVPC(s.links)
	if err == nil {
		for _, subnet := range s.links.Subnets {
			err = errors.Join(err, a.network.EnsureSubnet(s.links, subnet))
		}
		for _, port := range s.links.Ports {
			err = errors.Join(err, a.network.EnsurePort(s.links, port))
		}
		err = errors.Join(err, a.network.EnsureOutside(s.links), a.services.Ensure(ctx, s.served))
	}
	if err != nil && ctx.Err() == nil {
		a.log.Warn("part of a VPC could not be rebuilt", "vpc", s.links.Name, "err", err)
	}
}

// built is false for a VPC whose creation failed, in which nothing was ever made.
func (s *site) built() bool { return s.links.ID != "" }
