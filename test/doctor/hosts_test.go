package doctor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/testenv"
	"drover/test/rig"
)

func TestHostsBackendIsExaminedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const roomy = "capacity: {memory_mib: 1000000}"
	f := rig.StartFleet(t, roomy, roomy)
	f.AddImage("node", rig.WriteFile(t, "node.img", "never fetched"))
	flags := []string{"--hosts", f.File()}
	examine(t, flags).passes().has(doctor.OK, "vpc drover is not there yet")
	a := f.Hosts["a"]
	vpcs, err := a.VPCs().List(a.Context())
	require.NoError(t, err)
	require.Empty(t, vpcs)

	rig.Make(a, a.VPCs(), host.VPCRequest{Name: "drover", CIDR: "10.20.0.0/16"})
	rig.Make(a, a.Subnets(), host.SubnetRequest{Name: "other", VPC: "drover", CIDR: "10.20.1.0/24", VXLANID: 7700})
	f.Hosts["b"].Kill()
	examine(t, flags, "--seed-count", "1000").fails("vpc drover differs from --hosts", "vxlan_id 7700 is in use", "and the quota is 500", "zone b: ")
}

func TestQuotaIsComparedWithWhatAHostAdmits(t *testing.T) {
	t.Parallel()
	f := rig.StartFleet(t, "capacity: {memory_mib: 1024, cpus: 4}")
	f.AddImage("node", rig.WriteFile(t, "node.img", "never fetched"), "warm: true")
	offering := func(count int, instanceType string) verdict {
		return examine(t, []string{
			"--hosts", f.File(), "--instance-types", rig.WriteFile(t, "types.yaml", "node: "+instanceType),
			"--offerings", rig.WriteFile(t, "offerings.yaml", fmt.Sprintf("[{instance_type: node, zone: a, count: %d}]", count)),
		})
	}
	const small = "{vcpu: 1, memory_mib: 256}"
	// The warm image takes as much memory as a VM.
	offering(3, small).passes().has(doctor.OK, "takes 1024 MiB of memory, and its agent admits 1024")
	offering(5, small).fails("takes 1536 MiB of memory", "takes 5 vCPUs, and its agent admits 4")
	offering(3, "{vcpu: 1, memory_mib: 256, disk_gib: 60000}").passes().has(doctor.Warn, "can grow to 180000 GiB")

	a := f.Hosts["a"]
	rig.Make(a, a.VMs(), rig.BlankVM("foreign", a.Network("shop").Name))
	offering(3, small).passes().has(doctor.Warn, "admits 1024, of which others use 32")
}

func TestDeepOnAHostLeavesNoVM(t *testing.T) {
	t.Parallel()
	testenv.Full(t)
	f := rig.StartFleet(t, "")
	f.AddImage("node", testenv.TinyGuest(t))
	v := examine(t, []string{
		"--deep", "--hosts", f.File(), "--instance-types", rig.WriteFile(t, "types.yaml", "tiny: {vcpu: 1, memory_mib: 256}"),
		"--offerings", rig.WriteFile(t, "offerings.yaml", "[{instance_type: tiny, zone: a, count: 1}]"),
	}).passes()
	v.has(doctor.Warn, "it has no kubelet")
	v.has(doctor.OK, "is gone")
	a := f.Hosts["a"]
	vms, err := a.VMs().List(a.Context())
	require.NoError(t, err)
	require.Empty(t, vms)
}
