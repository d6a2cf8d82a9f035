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
