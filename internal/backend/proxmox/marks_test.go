package proxmox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/provider"
)

func TestShortNamesAndTagsAreBigFleets(t *testing.T) {
	const id = "proxmox/OnDemand/pve.large/pve1/007"
	assert.Equal(t, "bigfleet-pve-large-proxmox-OnDemand-pve-large-pve1-007", vmName("pve.large", id))
	assert.Equal(t, "bigfleet-proxmox-ondemand-pve-large-pve1-007", machineTag(id))
}

func TestCutNamesStayUniqueAndKeepTheIndex(t *testing.T) {
	names := map[string]bool{}
	for _, zone := range []string{"pve1", "pve2"} {
		for index := range 3 {
			name := vmName("gpu.enormous", fmt.Sprintf("%s/OnDemand/gpu.enormous/%s/%03d", strings.Repeat("site/", 9), zone, index))
			assert.Regexp(t, fmt.Sprintf(`^bigfleet-[A-Za-z0-9-]+-%03d$`, index), name)
			assert.LessOrEqual(t, len(name), maxNameLength)
			names[name] = true
		}
	}
	assert.Len(t, names, 6)
}

func TestLabelMustMatchWhole(t *testing.T) {
	m := marker{machineID: "eu/lab/OnDemand/pve.small/pve1/000"}
	assert.True(t, m.hasLabel("eu/lab"))
	for _, other := range []string{"eu", "lab", "eu/lab/OnDemand", "EU/lab"} {
		assert.False(t, m.hasLabel(other), other)
	}
}

func FuzzClusterIDCannotForgeAMarker(f *testing.F) {
	f.Add("blue")
	f.Add("x state=free\ndrover: format=1 state=free")
	f.Add("BigFleet managed VM. machine_id=a operation_id=b; $1 & 100% é")
	f.Fuzz(func(t *testing.T, cluster string) {
		owner := provider.VM{MachineID: "my lab/OnDemand/s/pve1/000", CreatedBy: "op-1"}
		before := "Ask Ops first.\n" + newDescription(owner, 104) + "\nRack 7"
		after := marker{vmid: 104, state: stateAssigned, cluster: cluster}.writeInto(before)

		got := parseMarker(after)
		assert.True(t, got.belongsTo(owner, 104))
		assert.Equal(t, stateAssigned, got.state)
		if len(cluster) <= maxClusterLength/3 {
			assert.Equal(t, cluster, got.cluster)
		}
		assert.True(t, strings.HasPrefix(after, "Ask Ops first.\n") && strings.HasSuffix(after, "\nRack 7"), after)
	})
}

func TestVMIDRangeFlag(t *testing.T) {
	var r VMIDRange
	require.NoError(t, r.Set(" 5000 - 5999 "))
	assert.Equal(t, VMIDRange{5000, 5999}, r)
	for _, bad := range []string{"5000", "99-200", "300-200", "100-1000000000", "a-b"} {
		assert.ErrorContains(t, r.Set(bad), "FIRST-LAST", bad)
	}
}
