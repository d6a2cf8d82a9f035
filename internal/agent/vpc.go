package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"drover/api/host"
)

const (
	maxVPCs  = 4096
	maxPeers = 1024
)

type vpcSpec struct {
	CIDR  netip.Prefix `json:"cidr"`
	Peers []netip.Addr `json:"peers,omitempty"`
}

type vpcTable = table[vpcSpec, host.VPC]

// CreateVPC stores a VPC and starts to build it.
func (a *Agent) CreateVPC(req host.VPCRequest) (host.VPC, error) {
	if err := checkName(req.Name); err != nil {
		return host.VPC{}, err
	}
	cidr, err := parseGuestCIDR("cidr", req.CIDR)
	if err != nil {
		return host.VPC{}, err
	}
	peers, err := parsePeers(req.Peers)
	if err != nil {
		return host.VPC{}, err
	}
	return a.VPCs.create(req.Name, func(string) (vpcSpec, error) {
		if len(a.VPCs.records) >= maxVPCs {
			return vpcSpec{}, noRoom("this host has its limit of %d VPCs", maxVPCs)
		}
		if a.network.NamespaceExists(req.Name) {
			return vpcSpec{}, conflict("name: a network namespace %q already exists, and is not this agent's", req.Name)
		}
		return vpcSpec{CIDR: cidr, Peers: peers}, nil
	})
}

// ChangeVPC stores the change and has it applied.
func (a *Agent) ChangeVPC(ref host.Ref, change host.VPCChange) (host.VPC, error) {
	return a.VPCs.change(ref, func(r *record[vpcSpec]) (err error) {
		if r.State == host.Deleting {
			return conflict("vpc %q cannot be changed while %s", r.Name, r.State)
		}
		if change.Peers != nil {
			r.Spec.Peers, err = parsePeers(*change.Peers)
		}
		if err == nil {
			a.VPCs.kick(r.Name)
		}
		return err
	})
}

func parsePeers(texts []string) ([]netip.Addr, error) {
	peers, err := parseAll("peers", texts, maxPeers, func(field, text string) (netip.Addr, error) {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil || !ip.IsGlobalUnicast() || ip.Zone() != "" {
			return ip, invalid("%s %.80q is not the address of another host", field, text)
		}
		return ip.Unmap(), nil
	})
	slices.SortFunc(peers, netip.Addr.Compare)
	if len(peers) > 0 && peers[0].Is4() != peers[len(peers)-1].Is4() {
		return nil, invalid("peers mixes IPv4 and IPv6")
	}
	return slices.Compact(peers), err
}

type vpcDriver struct{ *Agent }

func (d *vpcDriver) ensure(ctx context.Context, r *record[vpcSpec]) (host.State, error) {
	s := d.lockSite(r.Name)
	defer s.Unlock()
	s.setVPC(r)
	if err := d.network.EnsureVPC(s.links); err != nil {
		return "", err
	}
	if r.Built {
		d.mend(ctx, s)
	}
	return host.Running, nil
}

func subnetsIn(vpc string) func(*record[subnetSpec]) bool {
	return func(r *record[subnetSpec]) bool { return r.Spec.VPC == vpc }
}

func (d *vpcDriver) checkUnused(r *record[vpcSpec]) error {
	return d.Subnets.mustGoFirst(subnetsIn(r.Name), "vpc", r.Name)
}

func (d *vpcDriver) remove(ctx context.Context, r *record[vpcSpec]) error {
	if r.State == host.Deleting {
		if err := d.Subnets.awaitGone(ctx, subnetsIn(r.Name)); err != nil {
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

func (d *vpcDriver) inspect(_ context.Context, r *record[vpcSpec]) findings {
	s := d.lockSite(r.Name)
	defer s.Unlock()
	for _, advice := range d.network.Advice(s.links) {
		d.log.Warn("watchdog: advice", "kind", "vpc", "name", r.Name, "advice", advice)
	}
	return findings{problems: d.network.CheckVPC(s.links)}
}

func (d *vpcDriver) view(r *record[vpcSpec]) host.VPC {
	return host.VPC{Status: r.status(), CIDR: r.Spec.CIDR.String(), Peers: texts(r.Spec.Peers)}
}
