package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"drover/internal/host/qemu"
)

// UnknownVM is on the host and has no record, as when it was made after the backup that was restored.
type UnknownVM struct {
	Dir string
	// Pid is zero if its QEMU does not run.
	Pid int
}

func (vm UnknownVM) String() string {
	if vm.Pid == 0 {
		return vm.Dir + " (not running)"
	}
	return fmt.Sprintf("%s (running as pid %d)", vm.Dir, vm.Pid)
}

// unknownVMs expects the agent's lock to be held. A VM's directory is made after its record, and removed before it.
func (a *Agent) unknownVMs() (unknown []UnknownVM, err error) {
	entries, err := os.ReadDir(vmsDir(a.cfg))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	known := map[string]bool{"lost+found": true} // the directory may be a file system of its own
	for _, r := range a.VMs.records {
		known[r.ID] = true
	}
	for _, r := range a.WarmImages.records {
		known[r.ID] = true
	}
	for _, entry := range entries {
		if entry.IsDir() && !known[entry.Name()] {
			dir := filepath.Join(vmsDir(a.cfg), entry.Name())
			unknown = append(unknown, UnknownVM{dir, qemu.PidIn(dir)})
		}
	}
	return unknown, nil
}

func (a *Agent) reportUnknownVMs() error {
	unknown, err := a.unknownVMs()
	for _, vm := range unknown {
		a.log.Warn("a VM has no record, and is left alone; end it and move its directory away", "dir", vm.Dir, "pid", vm.Pid)
	}
	return err
}

// checkNoUnknownVM refuses to delete an image, since nothing says which one an unknown VM's disks rest on.
func (a *Agent) checkNoUnknownVM(image string) error {
	unknown, err := a.unknownVMs()
	if len(unknown) > 0 {
		return conflict("image %q may be under the disks of a VM that has no record: move %s away first", image, unknown[0])
	}
	return err
}
