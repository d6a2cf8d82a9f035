package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drover/internal/provider"
	"drover/internal/userfile"
)

type offeringEntry struct {
	InstanceType string            `yaml:"instance_type"`
	Zone         string            `yaml:"zone"`
	Count        int               `yaml:"count"`
	Spares       int               `yaml:"spares"`
	CapacityType string            `yaml:"capacity_type"`
	Resources    map[string]string `yaml:"resources"`
	Labels       map[string]string `yaml:"labels"`
}

const maxSpares = 1000

var (
	onDemand = regexp.MustCompile(`(?i)^\s*(on[-_]?demand)?\s*$`)
	quantity = regexp.MustCompile(`^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$`)
)

func (s Source) resolveOffering(e offeringEntry, types instanceTypes) (provider.Offering, error) {
	zones := s.Zones
	var none provider.Offering
	name, zone := strings.TrimSpace(e.InstanceType), strings.TrimSpace(e.Zone)
	if err := checkPart(name); err != nil {
		return none, fmt.Errorf("instance_type %w", err)
	}
	if err := checkPart(zone); err != nil {
		return none, fmt.Errorf("zone %w", err)
	}
	instanceType, err := types.find(name)
	if err != nil {
		return none, err
	}
	if known, found := match(zone, zones); found {
		zone = known
	} else if len(zones) > 0 {
		return none, fmt.Errorf("offering %s is placed on node %q, which is not in %s (%s); %s",
			name, zone, cmp.Or(s.ZonesFlag, "--nodes"), strings.Join(zones, ","), userfile.Suggest(zone, zones))
	}
	if e.Count < 1 || e.Count > MaxSlots {
		return none, fmt.Errorf("count is %d, and must be positive and at most %d", e.Count, MaxSlots)
	}
	if err := within("spares", e.Spares, 0, min(e.Count, maxSpares)); err != nil {
		return none, err
	}
	if !onDemand.MatchString(e.CapacityType) {
		return none, fmt.Errorf("capacity_type is %q, and only on_demand is offered", e.CapacityType)
	}
	for resource, amount := range e.Resources {
		if e.Resources[resource] = strings.TrimSpace(amount); !quantity.MatchString(e.Resources[resource]) {
			return none, fmt.Errorf("resources.%s is %q, and must be a Kubernetes quantity such as 500m or 2Gi", resource, amount)
		}
	}
	profile := provider.Profile{Type: instanceType, Zone: zone, Resources: e.Resources, Labels: e.Labels}
	return provider.Offering{Profile: profile, Count: e.Count, Spares: e.Spares}, nil
}

// builtInOfferings spreads the slots over the first and last type in the first two zones.
// Where there is only one of either, groups fall together.
func (s Source) builtInOfferings(types instanceTypes) []offeringEntry {
	zones := []string{s.DefaultZone + "-a", s.DefaultZone + "-b"}
	if len(s.Zones) > 0 {
		zones = []string{s.Zones[0], s.Zones[min(1, len(s.Zones)-1)]}
	}
	total := s.SeedCount
	if total <= 0 {
		total = 16
	}
	const groups = 4
	names := types.names()
	var entries []offeringEntry
	for group := range min(groups, total) {
		name, zone := names[group%2*(len(names)-1)], zones[group/2]
		count := (total + groups - 1 - group) / groups
		if same := slices.IndexFunc(entries, func(e offeringEntry) bool { return e.InstanceType == name && e.Zone == zone }); same >= 0 {
			entries[same].Count += count
			continue
		}
		entries = append(entries, offeringEntry{InstanceType: name, Zone: zone, Count: count, Resources: map[string]string{"cpu": "1", "memory": "2Gi"}})
	}
	return entries
}
