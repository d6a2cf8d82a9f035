package catalog

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/provider"
)

func source() Source {
	return Source{TemplateVMID: 9000, SeedCount: 32, DefaultZone: "pve", Pricing: DefaultPricing}
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestBuiltInOfferings(t *testing.T) {
	for _, c := range []struct {
		count int
		zones []string
		want  []string
	}{
		{10, nil, []string{"pve.large pve-a 3", "pve.xlarge pve-a 3", "pve.large pve-b 2", "pve.xlarge pve-b 2"}},
		{0, []string{"x", "y", "z"}, []string{"pve.large x 4", "pve.xlarge x 4", "pve.large y 4", "pve.xlarge y 4"}},
		{7, []string{"x"}, []string{"pve.large x 4", "pve.xlarge x 3"}},
		{1, nil, []string{"pve.large pve-a 1"}},
	} {
		s := source()
		s.SeedCount, s.Zones = c.count, c.zones
		offerings, err := s.Offerings()
		require.NoError(t, err)
		var got []string
		for _, o := range offerings {
			got = append(got, fmt.Sprint(o.Type.Name, " ", o.Zone, " ", o.Count))
			require.Equal(t, map[string]string{"cpu": "1", "memory": "2Gi"}, o.Resources)
		}
		require.Equal(t, c.want, got)
	}
}

func TestFilesAndPrices(t *testing.T) {
	s := source()
	s.Zones, s.Pricing.ByType = []string{"pve1", "pve2"}, " big = 0.5 ,"
	s.InstanceTypesFile = file(t, `{"small": {"vcpu": 2, "memory_mib": 4096},
		"big": {"vcpu": 8, "memory_mib": 1500, "template_vmid": 9001, "disk_gib": 40, "template_by_zone": {"PVE2": 9002}}}`)
	s.OfferingsFile = file(t, `[{"instance_type": "small", "zone": "PVE1", "count": 2, "capacity_type": "On-Demand", "labels": {"a": "b"}},
		{"instance_type": "big", "zone": "pve2", "count": 1, "resources": {"cpu": "500m"}}]`)
	offerings, err := s.Offerings()
	require.NoError(t, err)
	require.Equal(t, []provider.Offering{
		{Count: 2, Profile: provider.Profile{
			Type: provider.InstanceType{Name: "small", VCPU: 2, MemoryMiB: 4096, TemplateVMID: 9000},
			Zone: "pve1", PricePerHour: 0.0092, Labels: map[string]string{"a": "b"},
		}},
		{Count: 1, Profile: provider.Profile{
			Type: provider.InstanceType{Name: "big", VCPU: 8, MemoryMiB: 1500, DiskGiB: 40, TemplateVMID: 9001, TemplateByZone: map[string]int{"pve2": 9002}},
			Zone: "pve2", PricePerHour: 0.5, Resources: map[string]string{"cpu": "500m"},
		}},
	}, offerings)
	require.Equal(t, map[string]string{"cpu": "2", "memory": "4Gi"}, offerings[0].Type.Allocatable())
	require.Equal(t, map[string]string{"cpu": "8", "memory": "1500Mi"}, offerings[1].Type.Allocatable())
}

func TestMistakesAreNamed(t *testing.T) {
	offerings := func(content string) func(*Source) { return func(s *Source) { s.OfferingsFile = file(t, content) } }
	types := func(content string) func(*Source) { return func(s *Source) { s.InstanceTypesFile = file(t, content) } }
	const small = "instance_type: pve.small, zone: pve1"
	for want, spoil := range map[string]func(*Source){
		"no offerings configured":                         offerings("[]"),
		"entry 1: instance_type is empty":                 offerings("[{zone: pve1, count: 1}]"),
		"entry 1: zone is empty":                          offerings("[{instance_type: pve.small, count: 1}]"),
		`not in the catalog; did you mean "pve.small"?`:   offerings("[{instance_type: pve.smal, zone: pve1, count: 1}]"),
		`on node "pve9", which is not in --nodes (pve1)`:  offerings("[{instance_type: pve.small, zone: pve9, count: 1}]"),
		"count is 0, and must be positive":                offerings("[{" + small + "}]"),
		"only on_demand":                                  offerings("[{" + small + ", count: 1, capacity_type: spot}]"),
		`resources.memory is "2GB"`:                       offerings("[{" + small + ", count: 1, resources: {memory: 2GB}}]"),
		"entries 1 and 2 both offer":                      offerings("[{" + small + ", count: 1}, {" + small + ", count: 2}]"),
		"no instance types configured":                    types("{}"),
		`instance type "a": vcpu is 0`:                    types("a: {memory_mib: 512}"),
		"holds a slash":                                   types("a/b: {vcpu: 1, memory_mib: 512}"),
		"holds white space":                               types("a b: {vcpu: 1, memory_mib: 512}"),
		`template_by_zone names "pve3"`:                   types("a: {vcpu: 1, memory_mib: 512, template_by_zone: {pve3: 900}}"),
		"more than the limit of 1000000 slots":            func(s *Source) { s.SeedCount = MaxSlots + 1 },
		`--prices: "pve.small=NaN" is not type=usd`:       func(s *Source) { s.Pricing.ByType = "pve.small=NaN" },
		`--prices: instance_type "huge" is not in the ca`: func(s *Source) { s.Pricing.ByType = "huge=1" },
		"--price-per-vcpu-hour":                           func(s *Source) { s.Pricing.PerVCPU = math.Inf(1) },
	} {
		s := source()
		s.Zones = []string{"pve1"}
		spoil(&s)
		_, err := s.Offerings()
		require.ErrorContains(t, err, want)
	}
}
