package proxmox

import (
	"fmt"
	"slices"

	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/pve"
)

const mib, gib = 1 << 20, 1 << 30

// diagnoseCapacity compares the quota, as if every slot were filled, with what the cluster has.
func (c *checkup) diagnoseCapacity(offerings []provider.Offering, usages []pve.Usage) {
	checkedShared := map[string]bool{}
	for _, usage := range usages {
		switch {
		case usage.Type == "node" && usage.Online():
			c.diagnoseMemory(usage, offerings, usages)
		case usage.Type == "storage" && usage.MaxDisk > 0 && !checkedShared[usage.Storage]:
			checkedShared[usage.Storage] = usage.Shared != 0
			c.diagnoseSpace(usage, offerings)
		}
	}

	slots := 0
	for _, offering := range offerings {
		slots += offering.Count
		if src, found := c.templates[templateFor(offering.Type, offering.Zone)]; found {
			name := c.cloneStorage(src)
			if name != "" && !slices.ContainsFunc(usages, func(u pve.Usage) bool { return u.Storage == name }) {
				c.report.Warn("capacity", "free space cannot be checked: the token lacks Datastore.Audit on /storage/"+name, c.grantFix("/storage/"+name))
			}
		}
	}
	if ids := c.config.VMIDs; ids != (VMIDRange{}) {
		room := ids.Last - ids.First + 1
		for id, row := range c.listing.guests {
			if id >= ids.First && id <= ids.Last && !isFleet(row) {
				room--
			}
		}
		if room < slots {
			c.report.Fail("capacity", fmt.Sprintf("--proxmox-vmid-range %s has room for %d VMs, and the quota is %d", ids, room, slots), "# widen --proxmox-vmid-range")
		}
	}
}

func isFleet(row pve.Resource) bool { return slices.Contains(pve.SplitTags(row.Tags), fleetTag) }

func (c *checkup) diagnoseMemory(node pve.Usage, offerings []provider.Offering, usages []pve.Usage) {
	quota := 0
	for _, offering := range offerings {
		if offering.Zone != node.Node {
			continue
		}
		quota += offering.Count * offering.Type.MemoryMiB
		if node.MaxCPU > 0 && offering.Type.VCPU > int(node.MaxCPU) {
			c.report.Fail("capacity", fmt.Sprintf("%s has %d vCPUs, and node %s starts no VM with more than %d",
				offering.Type.Name, offering.Type.VCPU, node.Node, node.MaxCPU), "# offer a smaller instance type on that node")
		}
	}
	usedByOthers := node.Mem
	for _, guest := range usages {
		if guest.Node == node.Node && guest.Status == "running" && isFleet(guest.Resource) {
			usedByOthers -= guest.MaxMem
		}
	}
	total, others := int(node.MaxMem/mib), int(max(usedByOthers, 0)/mib)
	comparison := fmt.Sprintf("the quota on node %s takes %d MiB of memory, and it has %d MiB", node.Node, quota, total)
	switch {
	case quota == 0:
	case total == 0:
		c.report.Warn("capacity", "the nodes' memory cannot be checked: the token lacks Sys.Audit on /nodes, which only this check uses", c.grantFix("/nodes"))
	case quota > total:
		c.report.Fail("capacity", comparison, doctor.LowerQuota)
	case quota > total-others:
		c.report.Warn("capacity", fmt.Sprintf("%s, of which others use %d MiB", comparison, others), doctor.LowerQuota)
	default:
		c.report.OK("capacity", comparison)
	}
}

// diagnoseSpace only warns of a quota that does not fit, since most storages allocate thinly.
func (c *checkup) diagnoseSpace(storage pve.Usage, offerings []provider.Offering) {
	var quota int64
	for _, offering := range offerings {
		src, found := c.templates[templateFor(offering.Type, offering.Zone)]
		if found && c.cloneStorage(src) == storage.Storage && (storage.Shared != 0 || storage.Node == offering.Zone) {
			disk, _ := src.config.BootDisk()
			quota += int64(offering.Count) * max(disk.Bytes/gib, int64(offering.Type.DiskGiB), 1)
		}
	}
	free := int64(storage.MaxDisk-storage.Disk) / gib
	comparison := fmt.Sprintf("the quota's boot disks can grow to %d GiB on storage %s, which has %d GiB free",
		quota, c.listing.storageLock(storage.Node, storage.Storage), free)
	switch {
	case quota == 0:
	case free <= 0:
		c.report.Fail("capacity", comparison, "pvesm status  # free some space, or set --proxmox-storage")
	case quota > free:
		c.report.Warn("capacity", comparison, doctor.LowerQuota)
	default:
		c.report.OK("capacity", comparison)
	}
}
