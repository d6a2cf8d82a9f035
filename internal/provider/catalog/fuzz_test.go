package catalog

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzOfferings(f *testing.F) {
	f.Add("w: {vcpu: 4, memory_mib: 8192}", "[{instance_type: w, zone: a, count: 2, resources: {cpu: 500m, memory: 2Gi}}]", "w=0.05")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, types, entries, prices string) {
		source := Source{InstanceTypesFile: filepath.Join(dir, "types"), OfferingsFile: filepath.Join(dir, "offerings"), TemplateVMID: 9000}
		source.Pricing.ByType = prices
		require.NoError(t, os.WriteFile(source.InstanceTypesFile, []byte(types), 0o600))
		require.NoError(t, os.WriteFile(source.OfferingsFile, []byte(entries), 0o600))
		offerings, err := source.Offerings()
		require.True(t, err != nil || len(offerings) > 0)
		for _, offering := range offerings {
			require.True(t, offering.Count > 0 && offering.Count <= MaxSlots)
		}
	})
}
