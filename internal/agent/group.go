package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/agent/network"
)

type groupSpec struct {
	VPC           string       `json:"vpc"`
	Ingress       []ruleSpec   `json:"ingress,omitempty"`
	Egress        []ruleSpec   `json:"egress,omitempty"`
	RemoteMembers []netip.Addr `json:"remote_members,omitempty"`
}

// ruleSpec is the stored form of a network.GroupRule.
type ruleSpec struct {
	Protocol  network.Protocol `json:"protocol"`
	FirstPort uint16           `json:"first_port,omitempty"`
	LastPort  uint16           `json:"last_port,omitempty"`
	CIDR      netip.Prefix     `json:"cidr,omitzero"`
	Group     string           `json:"group,omitempty"`
}

type groupTable = table[groupSpec, host.SecurityGroup]

func (spec groupSpec) rules() []ruleSpec { return slices.Concat(spec.Ingress, spec.Egress) }

func planned(specs []ruleSpec) (rules []network.GroupRule) {
	for _, spec := range specs {
		rules = append(rules, network.GroupRule(spec))
	}
	return rules
}

// addGroup sorts for the same reason as addMapping.
func (s *site) addGroup(r *record[groupSpec]) {
	s.dropGroup(r)
	s.links.Groups = append(s.links.Groups, network.Group{
		Name: r.Name, Ingress: planned(r.Spec.Ingress), Egress: planned(r.Spec.Egress), RemoteMembers: r.Spec.RemoteMembers,
	})
	slices.SortFunc(s.links.Groups, func(a, b network.Group) int { return strings.Compare(a.Name, b.Name) })
}

func (s *site) dropGroup(r *record[groupSpec]) {
	s.links.Groups = slices.DeleteFunc(slices.Clone(s.links.Groups), func(g network.Group) bool { return g.Name == r.Name })
}

type groupDriver struct{ *Agent }

func (d *groupDriver) Ensure(ctx context.Context, r *record[groupSpec]) (host.State, error) {
	if _, err := d.VPCs.awaitBuilt(ctx, r.Spec.VPC); err != nil {
		return "", err
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	s.addGroup(r)
	err := d.network.EnsureVPC(s.links)
	if err == nil {
		s.filterDrift = nil
	} else if !r.Built {
		s.dropGroup(r) // at once, or its neighbours would fail on it
	}
	return host.Running, cmp.Or(err, network.GroupsUsable())
}

func groupsIn(vpc string) func(*record[groupSpec]) bool {
	return func(r *record[groupSpec]) bool { return r.Spec.VPC == vpc }
}

func vmsWith(group string) func(*record[vmSpec]) bool {
	return func(r *record[vmSpec]) bool {
		return slices.ContainsFunc(r.Spec.NICs, func(nic nicSpec) bool { return slices.Contains(nic.Groups, group) })
	}
}

func (d *groupDriver) CheckUnused(r *record[groupSpec]) error {
	if vm := d.VMs.first(func(vm *record[vmSpec]) bool { return vm.State != host.Deleting && vmsWith(r.Name)(vm) }); vm != nil {
		return conflict("security-group %q is attached to vm %q; detach it first", r.Name, vm.Name)
	}
	if other := d.SecurityGroups.first(func(other *record[groupSpec]) bool {
		return other.Name != r.Name && other.State != host.Deleting &&
			slices.ContainsFunc(other.Spec.rules(), func(rule ruleSpec) bool { return rule.Group == r.Name })
	}); other != nil {
		return conflict("security-group %q is named in a rule of %q; remove that rule first", r.Name, other.Name)
	}
	return nil
}

func (d *groupDriver) Remove(ctx context.Context, r *record[groupSpec]) error {
	if r.State == host.Deleting {
		if err := d.VMs.awaitGone(ctx, vmsWith(r.Name)); err != nil {
			return err
		}
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	if !s.built() {
		return nil
	}
	s.dropGroup(r)
	return d.network.EnsureVPC(s.links)
}

func (d *groupDriver) Inspect(_ context.Context, r *record[groupSpec]) findings {
	if err := network.GroupsUsable(); err != nil {
		return findings{problems: []string{err.Error()}, outage: err.Error()}
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	return findings{problems: s.filterDrift}
}

func (d *groupDriver) View(r *record[groupSpec]) host.SecurityGroup {
	return host.SecurityGroup{
		Status: r.status(), VPC: r.Spec.VPC,
		Ingress: ruleViews(r.Spec.Ingress), Egress: ruleViews(r.Spec.Egress), RemoteMembers: texts(r.Spec.RemoteMembers),
	}
}

func ruleViews(specs []ruleSpec) []host.SecurityRule {
	views := make([]host.SecurityRule, len(specs))
	for i, spec := range specs {
		views[i] = host.SecurityRule{Protocol: protocolNames[spec.Protocol], Group: spec.Group}
		if spec.Group == "" {
			views[i].CIDR = spec.CIDR.String()
		}
		if spec.FirstPort != spec.LastPort {
			views[i].Ports = fmt.Sprint(spec.FirstPort, "-", spec.LastPort)
		} else if spec.LastPort != 0 {
			views[i].Ports = fmt.Sprint(spec.LastPort)
		}
	}
	return views
}
