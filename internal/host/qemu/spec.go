//go:build linux

// Package qemu runs VMs as confined processes that outlive their starter.
package qemu

import (
	"fmt"
	"net"
	"os"
	"regexp"

	"drover/internal/host/image"
)

// MaxNICs is the number of PCI slots for NICs.
const MaxNICs = scsiSlot - firstNICSlot

var devPattern = regexp.MustCompile(`^[sv]d[a-z]$`)

// Spec is a VM about to be powered on. Its files stay the caller's, to close once Start returns.
type Spec struct {
	// Namespace is the network namespace that QEMU runs in.
	Namespace *os.File
	MemoryMiB int
	CPUs      int
	UEFI      bool
	// SeedURL tells cloud-init where its NoCloud documents are.
	SeedURL string
	NICs    []NIC
	Disks   []Disk
	// Memory, if set, holds the guest's memory, as Save needs. QEMU's user must be able to open it for writing.
	Memory *os.File

	incoming bool
}

// NIC is a virtio NIC on an open tap. Its position among the NICs fixes its PCI slot.
type NIC struct {
	Tap *os.File
	MAC net.HardwareAddr
	MTU int
}

// Disk is an open disk. Dev is vdX for virtio and sdX for SCSI.
type Disk struct {
	Dev   string
	Chain image.Chain
}

func (d Disk) virtio() bool { return d.Dev[0] == 'v' }

func (s Spec) validate() error {
	if s.MemoryMiB < 1 || s.CPUs < 1 {
		return fmt.Errorf("a VM needs memory and a CPU, not %d MiB and %d", s.MemoryMiB, s.CPUs)
	}
	for index, nic := range s.NICs {
		if err := nic.validate(index); err != nil {
			return err
		}
	}
	seen := map[string]bool{}
	for _, disk := range s.Disks {
		switch {
		case !devPattern.MatchString(disk.Dev):
			return fmt.Errorf("disk %q must be named vdX or sdX", disk.Dev)
		case seen[disk.Dev]:
			return fmt.Errorf("two disks are named %s", disk.Dev)
		case len(disk.Chain) == 0:
			return fmt.Errorf("disk %s has no file", disk.Dev)
		}
		seen[disk.Dev] = true
	}
	return nil
}

func (n NIC) validate(index int) error {
	if index < 0 || index >= MaxNICs {
		return fmt.Errorf("NIC %d has no slot: a VM has at most %d", index, MaxNICs)
	}
	if n.Tap == nil || len(n.MAC) != 6 {
		return fmt.Errorf("NIC %d needs a tap and an Ethernet address", index)
	}
	return nil
}
