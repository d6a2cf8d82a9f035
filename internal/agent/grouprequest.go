package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drover/api/host"
	"drover/internal/agent/network"
)

const (
	maxGroupsPerVPC  = 128
	maxRulesPerVPC   = 1000
	maxGroupsPerNIC  = 8
	maxRemoteMembers = 8192
)

var protocolNames = map[network.Protocol]string{network.AnyProtocol: "any", network.ICMP: "icmp", network.TCP: "tcp", network.UDP: "udp"}

// CreateSecurityGroup stores a group and starts to build it.
func (a *Agent) CreateSecurityGroup(req host.SecurityGroupRequest) (host.SecurityGroup, error) {
	if req.Name == "" || req.VPC == "" {
		return host.SecurityGroup{}, invalid("name and vpc are required")
	}
	if req.Egress == nil {
		req.Egress = []host.SecurityRule{{Protocol: "any", CIDR: "0.0.0.0/0"}}
	}
	spec := groupSpec{VPC: req.VPC}
	if err := cmp.Or(checkName(req.Name), spec.apply(host.SecurityGroupChange{Ingress: &req.Ingress, Egress: &req.Egress, RemoteMembers: &req.RemoteMembers})); err != nil {
		return host.SecurityGroup{}, err
	}
	return a.SecurityGroups.create(req.Name, func(string) (groupSpec, error) {
		if _, err := a.VPCs.parent("vpc", req.VPC); err != nil {
			return spec, err
		}
		if err := network.GroupsUsable(); err != nil {
			return spec, unusable("%v", err)
		}
		if len(a.SecurityGroups.names(groupsIn(req.VPC))) >= maxGroupsPerVPC {
			return spec, noRoom("vpc %q has its limit of %d security groups", req.VPC, maxGroupsPerVPC)
		}
		return spec, a.checkRules(req.Name, spec)
	})
}

// ChangeSecurityGroup stores the change and has it applied.
func (a *Agent) ChangeSecurityGroup(ref host.Ref, change host.SecurityGroupChange) (host.SecurityGroup, error) {
	return a.SecurityGroups.change(ref, func(r *record[groupSpec]) error {
		if r.State == host.Deleting {
			return conflict("security-group %q cannot be changed while %s", r.Name, r.State)
		}
		if err := r.Spec.apply(change); err != nil {
			return err
		}
		if err := a.checkRules(r.Name, r.Spec); err != nil {
			return err
		}
		a.SecurityGroups.kick(r.Name)
		return nil
	})
}

func (spec *groupSpec) apply(change host.SecurityGroupChange) (err error) {
	if change.Ingress != nil {
		spec.Ingress, err = parseRules("ingress", *change.Ingress)
	}
	if err == nil && change.Egress != nil {
		spec.Egress, err = parseRules("egress", *change.Egress)
	}
	if err == nil && change.RemoteMembers != nil {
		spec.RemoteMembers, err = parseAll("remote_members", *change.RemoteMembers, maxRemoteMembers, parseIPv4)
	}
	return err
}

func parseRules(field string, rules []host.SecurityRule) (specs []ruleSpec, err error) {
	specs = make([]ruleSpec, len(rules))
	for i, rule := range rules {
		if specs[i], err = parseRule(fmt.Sprintf("%s[%d]", field, i), rule); err != nil {
			return nil, err
		}
	}
	return specs, nil
}

// parseRule has no default for the protocol or the other end: a misspelt key must not open everything.
func parseRule(field string, rule host.SecurityRule) (spec ruleSpec, err error) {
	spec.Group = rule.Group
	if spec.Protocol, err = parseProtocol(field+".protocol", rule.Protocol); err != nil {
		return spec, err
	}
	if (rule.CIDR == "") == (rule.Group == "") {
		return spec, invalid("%s needs either cidr or group; 0.0.0.0/0 is everyone", field)
	}
	if rule.CIDR != "" {
		spec.CIDR, err = parseCIDR(field+".cidr", rule.CIDR)
	}
	if err != nil || rule.Ports == "" {
		return spec, err
	}
	if spec.Protocol != network.TCP && spec.Protocol != network.UDP {
		return spec, invalid("%s.ports is only for tcp and udp", field)
	}
	from, to, isRange := strings.Cut(rule.Ports, "-")
	if !isRange {
		to = from
	}
	first, badFirst := strconv.ParseUint(from, 10, 16)
	last, badLast := strconv.ParseUint(to, 10, 16)
	if badFirst != nil || badLast != nil || first == 0 || first > last {
		return spec, invalid("%s.ports %.80q must be a port from 1 to 65535, or a range such as 8000-8080", field, rule.Ports)
	}
	spec.FirstPort, spec.LastPort = uint16(first), uint16(last)
	return spec, nil
}

func parseProtocol(field, text string) (network.Protocol, error) {
	for protocol, name := range protocolNames {
		if strings.EqualFold(text, name) {
			return protocol, nil
		}
	}
	return 0, invalid("%s %.80q must be tcp, udp, icmp or any", field, text)
}

func (a *Agent) checkRules(name string, spec groupSpec) error {
	total := len(spec.rules())
	for _, other := range a.SecurityGroups.records {
		if other.Name != name && other.Spec.VPC == spec.VPC {
			total += len(other.Spec.rules())
		}
	}
	if total > maxRulesPerVPC {
		return noRoom("vpc %q would have %d security rules, and the limit is %d", spec.VPC, total, maxRulesPerVPC)
	}
	for _, rule := range spec.rules() {
		if rule.Group != "" && rule.Group != name {
			if _, err := a.groupIn("group", rule.Group, spec.VPC); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Agent) groupIn(field, name, vpc string) (string, error) {
	group, err := a.SecurityGroups.parent(field, name)
	if err == nil && group.Spec.VPC != vpc {
		err = unusable("%s: security-group %q is not in vpc %q", field, name, vpc)
	}
	return name, err
}

func (a *Agent) parseGroups(field string, names []string, vpc string) ([]string, error) {
	return parseAll(field, names, maxGroupsPerNIC, func(field, name string) (string, error) { return a.groupIn(field, name, vpc) })
}

// regroup gives some of a VM's interfaces, named by address, other groups.
func (a *Agent) regroup(r *record[vmSpec], groups map[string][]string) (err error) {
	if len(groups) == 0 {
		return nil
	}
	if r.moving() {
		return conflict("the security groups of vm %q cannot be changed while %s", r.Name, r.State)
	}
	r.Spec.NICs = slices.Clone(r.Spec.NICs)
	for _, ip := range slices.Sorted(maps.Keys(groups)) {
		i := slices.IndexFunc(r.Spec.NICs, func(nic nicSpec) bool { return nic.IP.String() == ip })
		if i < 0 {
			return unusable("security_groups: vm %q has no interface with ip %.80q", r.Name, ip)
		}
		if r.Spec.NICs[i].Groups, err = a.parseGroups("security_groups", groups[ip], r.Spec.VPC); err != nil {
			return err
		}
	}
	a.VMs.kick(r.Name)
	return nil
}
