package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drover/internal/provider"
	"drover/internal/userfile"
)

type typeEntry struct {
	VCPU           int            `yaml:"vcpu"`
	MemoryMiB      int            `yaml:"memory_mib"`
	DiskGiB        int            `yaml:"disk_gib"`
	TemplateVMID   int            `yaml:"template_vmid"`
	TemplateByZone map[string]int `yaml:"template_by_zone"`
	Image          string         `yaml:"image"`
}

var builtInTypes = map[string]typeEntry{
	"pve.small":  {VCPU: 2, MemoryMiB: 4 << 10},
	"pve.medium": {VCPU: 4, MemoryMiB: 8 << 10},
	"pve.large":  {VCPU: 8, MemoryMiB: 16 << 10},
	"pve.xlarge": {VCPU: 16, MemoryMiB: 32 << 10},
}

func (s Source) instanceTypes() (instanceTypes, error) {
	entries, origin := builtInTypes, "built-in instance types"
	if s.InstanceTypesFile != "" {
		entries, origin = nil, s.InstanceTypesFile
		if err := userfile.Decode(s.InstanceTypesFile, &entries); err != nil {
			return nil, fmt.Errorf("read --instance-types: %w", err)
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s: no instance types configured", origin)
	}
	types := instanceTypes{}
	for _, written := range slices.Sorted(maps.Keys(entries)) {
		t, err := s.resolveType(strings.TrimSpace(written), entries[written])
		if _, taken := types[t.Name]; err == nil && taken {
			err = errors.New("it is defined twice")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: instance type %q: %w", origin, written, err)
		}
		types[t.Name] = t
	}
	return types, nil
}

func (s Source) resolveType(name string, entry typeEntry) (provider.InstanceType, error) {
	t := provider.InstanceType{
		Name: name, VCPU: entry.VCPU, MemoryMiB: entry.MemoryMiB, Image: strings.TrimSpace(entry.Image),
		DiskGiB: cmp.Or(entry.DiskGiB, s.DiskGiB), TemplateVMID: cmp.Or(entry.TemplateVMID, s.TemplateVMID),
	}
	if err := checkPart(name); err != nil {
		return t, fmt.Errorf("the name %w", err)
	}
	err := errors.Join(
		within("vcpu", t.VCPU, 1, 4096),
		within("memory_mib", t.MemoryMiB, 16, 64<<20),
		within("disk_gib", t.DiskGiB, 0, 1<<20),
		checkVMID("template_vmid", t.TemplateVMID),
	)
	for zone, vmid := range entry.TemplateByZone {
		known, found := match(zone, s.Zones)
		if !found && len(s.Zones) > 0 {
			return t, fmt.Errorf("template_by_zone names %q, which is not in --nodes; %s", zone, userfile.Suggest(zone, s.Zones))
		}
		if t.TemplateByZone == nil {
			t.TemplateByZone = map[string]int{}
		}
		t.TemplateByZone[cmp.Or(known, zone)] = vmid
		err = errors.Join(err, checkVMID("template_by_zone."+zone, vmid))
	}
	return t, err
}

func checkVMID(key string, vmid int) error { return within(key, vmid, 100, 999_999_999) }

func within(key string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d, and must be from %d to %d", key, value, least, most)
	}
	return nil
}
