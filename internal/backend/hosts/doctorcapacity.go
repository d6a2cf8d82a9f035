package hosts

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/provider"
)

// demand is what guests take of a host.
type demand struct{ memoryMiB, cpus, diskGiB int }

// diagnoseCapacity compares a zone's quota, as if every slot were filled, with what its agent admits.
func (z zoneCheck) diagnoseCapacity(ctx context.Context, offerings []provider.Offering, vms []host.VM) error {
	capacity, err := z.agent.api.Capacity(ctx)
	if host.StatusOf(err) == http.StatusNotFound {
		z.report.Warn("capacity", "the agent of "+z.name+" is too old to tell its capacity", "# upgrade drover-agent on that host")
		return nil
	} else if err != nil {
		return err
	}
	warmImages, err := z.agent.api.WarmImages().List(ctx)
	if err != nil {
		return err
	}
	quota, ownWarm := z.quotaOf(offerings)
	var others demand
	for _, vm := range vms {
		if vm.Labels[labelProvider] != z.backend.label && vm.State != host.Stopped {
			others.memoryMiB, others.cpus = others.memoryMiB+vm.Memory, others.cpus+vm.CPUs
		}
	}
	for _, w := range warmImages {
		if !slices.Contains(ownWarm, host.WarmImageRequest{Image: w.Image, Memory: w.Memory, CPUs: w.CPUs, UEFI: w.UEFI}) {
			others.memoryMiB += w.Memory
		}
	}

	z.compare("MiB of memory", "capacity.memory_mib", quota.memoryMiB, others.memoryMiB, capacity.MemoryMiB)
	if capacity.CPUs > 0 {
		z.compare("vCPUs", "capacity.cpus", quota.cpus, others.cpus, capacity.CPUs)
	}
	// Disks are thin, so a quota that does not fit is only a warning.
	space := fmt.Sprintf("the quota's boot disks can grow to %d GiB in %s, which has %d GiB free", quota.diskGiB, z.name, capacity.DiskFreeMiB>>10)
	if quota.diskGiB<<10 > capacity.DiskFreeMiB {
		z.report.Warn("capacity", space, doctor.LowerQuota)
	} else if quota.diskGiB > 0 {
		z.report.OK("capacity", space)
	}
	return nil
}

// quotaOf includes the memory of the warm images that the offerings call for, and returns their shapes.
// A type without disk_gib has its image's size, which is not known before the import, and is left out.
func (z zoneCheck) quotaOf(offerings []provider.Offering) (quota demand, warm []host.WarmImageRequest) {
	for _, offering := range offerings {
		t := offering.Type
		quota.memoryMiB += offering.Count * t.MemoryMiB
		quota.cpus += offering.Count * t.VCPU
		quota.diskGiB += offering.Count * t.DiskGiB
		source, image, err := z.backend.file.imageOf(t)
		shape := host.WarmImageRequest{Image: source.Name, Memory: t.MemoryMiB, CPUs: t.VCPU, UEFI: image.UEFI}
		if err == nil && image.Warm && !slices.Contains(warm, shape) {
			quota.memoryMiB, warm = quota.memoryMiB+t.MemoryMiB, append(warm, shape)
		}
	}
	return quota, warm
}

func (z zoneCheck) compare(unit, setting string, quota, others, limit int) {
	comparison := fmt.Sprintf("the quota in %s takes %d %s, and its agent admits %d", z.name, quota, unit, limit)
	fix := doctor.LowerQuota + "; or raise the agent's " + setting
	switch {
	case quota > limit:
		z.report.Fail("capacity", comparison, fix)
	case quota > limit-others:
		z.report.Warn("capacity", fmt.Sprintf("%s, of which others use %d", comparison, others), fix)
	case quota > 0:
		z.report.OK("capacity", comparison)
	}
}
