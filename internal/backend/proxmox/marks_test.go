package proxmox

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/backend"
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

func FuzzAssignmentCannotForgeAMarker(f *testing.F) {
	f.Add("blue", "maps")
	f.Add("x state=free\ndrover: format=1 state=free", "\x00 state=free\n")
	f.Add("BigFleet managed VM. machine_id=a operation_id=b; $1 & 100% é", "")
	f.Add(strings.Repeat("é", 512), strings.Repeat("<", 160))
	f.Fuzz(func(t *testing.T, cluster, team string) {
		owner := provider.VM{MachineID: "my lab/OnDemand/s/pve1/000", CreatedBy: "op-1"}
		cluster = strings.ToValidUTF8(cluster, "") // as on the wire
		op := &provider.Operation{Cluster: cluster, Metadata: map[string]string{"team": strings.ToValidUTF8(team, "")}}
		before := "Ask Ops first.\n" + newDescription(owner, 104) + "\nRack 7"
		after := marker{vmid: 104, Use: backend.Assignment(op)}.writeInto(before)

		got := parseMarker(after)
		assert.True(t, got.belongsTo(owner, 104))
		assert.Equal(t, backend.Assigned, got.State)
		if len(cluster) <= 1024 && len(team) <= 160 {
			assert.Equal(t, provider.FoundVM{VM: owner, Standing: provider.Assigned, Cluster: cluster, Metadata: op.Metadata}, got.Found(owner))
		}
		assert.True(t, strings.HasPrefix(after, "Ask Ops first.\n") && strings.HasSuffix(after, "\nRack 7"), after)
	})
}

func FuzzAnyDescriptionTakesAMark(f *testing.F) {
	f.Add("drover: format=1 state=assigned cluster=%ff")
	f.Add("drover: state=free\ndrover: format=1 metadata=e30%zz")
	f.Add(strings.Repeat("x", maxDescriptionLength-len("\n\ndrover: format=1 vmid=104 state=assigned")))
	f.Fuzz(func(t *testing.T, description string) {
		assert.True(t, utf8.ValidString(parseMarker(description).Found(provider.VM{}).Cluster))
		after := marker{vmid: 104, Use: backend.Use{State: backend.Assigned, Cluster: "blue"}}.writeInto(description)
		got := parseMarker(after)
		assert.Equal(t, backend.Assigned, got.State)
		assert.True(t, len(after) <= maxDescriptionLength || got.Cluster == "", "only the state is worth a refusal")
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
