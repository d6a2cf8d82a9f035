package agent

import (
	"errors"

	"golang.org/x/sys/unix"

	"drover/api/host"
)

// Capacity is the limits that a VM is checked against, and the space that its disks can take.
func (a *Agent) Capacity() (host.Capacity, error) {
	memory, err := a.memoryForGuests()
	var disk unix.Statfs_t
	err = errors.Join(err, unix.Statfs(a.cfg.Database.Path, &disk))
	return host.Capacity{MemoryMiB: memory, CPUs: a.cfg.Capacity.CPUs, DiskFreeMiB: int(disk.Bavail * uint64(disk.Bsize) >> 20)}, err
}

// checkRoom refuses to power on a VM that does not fit beside those that are not stopped.
func (a *Agent) checkRoom(name string, spec vmSpec) error {
	freeMemory, err := a.memoryForGuests()
	if err != nil {
		return err
	}
	freeCPUs := a.cfg.Capacity.CPUs
	for _, r := range a.VMs.records {
		if r.Name != name && (r.moving() || r.Built && !r.Spec.Off) {
			freeMemory, freeCPUs = freeMemory-r.Spec.MemoryMiB, freeCPUs-r.Spec.CPUs
		}
	}
	// The memory that clones share grows as they touch it, up to the size of one of them.
	for _, r := range a.WarmImages.records {
		if r.moving() || r.Built {
			freeMemory -= r.Spec.MemoryMiB
		}
	}
	if spec.MemoryMiB > freeMemory {
		return noRoom("memory: this host has no room for %d MiB; %d MiB of capacity.memory_mib are free", spec.MemoryMiB, max(freeMemory, 0))
	}
	if a.cfg.Capacity.CPUs > 0 && spec.CPUs > freeCPUs {
		return noRoom("cpus: this host has no room for %d; %d of capacity.cpus are free", spec.CPUs, max(freeCPUs, 0))
	}
	return nil
}

// memoryForGuests is in MiB. By default it leaves a tenth for the host and for QEMU itself.
func (a *Agent) memoryForGuests() (int, error) {
	if a.cfg.Capacity.MemoryMiB > 0 {
		return a.cfg.Capacity.MemoryMiB, nil
	}
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return int(info.Totalram*uint64(info.Unit)>>20) * 9 / 10, err
}
