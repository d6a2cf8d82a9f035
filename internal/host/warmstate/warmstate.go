//go:build linux

// Package warmstate keeps a booted guest in a directory: its memory, the state of its devices, and its disk.
package warmstate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"drover/internal/atomicfile"
	"drover/internal/host/qemu"
)

const (
	// version also covers the machine's layout, and what was done to the guest before it was saved.
	version = 1

	manifestName, memoryName, devicesName, diskName = "state.json", "memory", "devices", "disk.qcow2"
)

type manifest struct {
	Version    int           `json:"version"`
	Platform   qemu.Platform `json:"platform"`
	MemorySum  uint32        `json:"memory_crc"`
	DevicesSum uint32        `json:"devices_crc"`
	DiskSum    uint32        `json:"disk_crc"`
}

// NewMemory returns a file in RAM, all zeros, whose size cannot change.
func NewMemory(sizeBytes int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("drover-warm", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	memory := os.NewFile(uintptr(fd), "guest memory")
	if err := errors.Join(memory.Truncate(sizeBytes), seal(memory, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)); err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}

func seal(memory *os.File, seals int) error {
	_, err := unix.FcntlInt(memory.Fd(), unix.F_ADD_SEALS, seals)
	return os.NewSyscallError("seal the guest's memory", err)
}

// Write replaces the state in dir. Load finds it whole or not at all.
func Write(ctx context.Context, dir string, platform qemu.Platform, snapshot qemu.Snapshot, disk *os.File) (err error) {
	if err := errors.Join(Remove(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	m := manifest{Version: version, Platform: platform, DevicesSum: crc32.Checksum(snapshot.Devices, castagnoli)}
	if m.MemorySum, err = copyToPath(ctx, filepath.Join(dir, memoryName), snapshot.Memory); err != nil {
		return err
	}
	if m.DiskSum, err = copyToPath(ctx, filepath.Join(dir, diskName), disk); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, devicesName), snapshot.Devices, 0o600); err != nil {
		return err
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(filepath.Join(dir, manifestName), text, 0o600), syncParents(dir))
}

// Remove deletes a state. VMs that were restored from it are not affected.
func Remove(dir string) error {
	return errors.Join(os.RemoveAll(filepath.Join(dir, manifestName)), os.RemoveAll(dir))
}

// State is a saved guest that has been checked, with its memory in RAM and sealed against writing.
type State struct {
	dir      string
	manifest manifest
	snapshot qemu.Snapshot
}

// Load refuses a state that is incomplete, damaged or from another platform.
func Load(ctx context.Context, dir string, platform qemu.Platform) (*State, error) {
	s := &State{dir: dir}
	text, err := os.ReadFile(s.path(manifestName))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &s.manifest); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", s.path(manifestName), err)
	}
	if s.manifest.Version != version {
		return nil, fmt.Errorf("%s has format %d, and this version reads %d", s.path(manifestName), s.manifest.Version, version)
	}
	if err := platform.Accepts(s.manifest.Platform); err != nil {
		return nil, err
	}
	if s.snapshot.Devices, err = os.ReadFile(s.path(devicesName)); err != nil {
		return nil, err
	}
	if err := s.verify(devicesName, crc32.Checksum(s.snapshot.Devices, castagnoli), s.manifest.DevicesSum); err != nil {
		return nil, err
	}
	if s.snapshot.Memory, err = s.loadMemory(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *State) loadMemory(ctx context.Context) (*os.File, error) {
	saved, err := os.Open(s.path(memoryName))
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	stat, err := saved.Stat()
	if err != nil {
		return nil, err
	}
	memory, err := NewMemory(stat.Size())
	if err != nil {
		return nil, err
	}
	sum, err := copySparse(ctx, memory, saved)
	if err == nil {
		err = errors.Join(s.verify(memoryName, sum, s.manifest.MemorySum), seal(memory, unix.F_SEAL_WRITE|unix.F_SEAL_SEAL))
	}
	if err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}

// Clone writes a VM's own copy of the disk, which holds only what the boot changed, and returns the Snapshot
// that goes with it. The caller closes its Memory.
func (s *State) Clone(ctx context.Context, platform qemu.Platform, diskPath string) (none qemu.Snapshot, err error) {
	if err := platform.Accepts(s.manifest.Platform); err != nil {
		return none, err
	}
	disk, err := os.Open(s.path(diskName))
	if err != nil {
		return none, err
	}
	defer disk.Close()
	if err := os.MkdirAll(filepath.Dir(diskPath), 0o700); err != nil {
		return none, err
	}
	sum, err := copyToPath(ctx, diskPath, disk)
	if err != nil {
		return none, err
	}
	if err := errors.Join(s.verify(diskName, sum, s.manifest.DiskSum), syncParents(diskPath)); err != nil {
		return none, err
	}
	memory, err := reopen(s.snapshot.Memory)
	return qemu.Snapshot{Memory: memory, Devices: s.snapshot.Devices}, err
}

// Close frees the memory, once no VM uses it.
func (s *State) Close() error { return s.snapshot.Memory.Close() }

func (s *State) path(name string) string { return filepath.Join(s.dir, name) }

func (s *State) verify(name string, got, want uint32) error {
	if got != want {
		return fmt.Errorf("%s is damaged: its checksum is %08x, not %08x", s.path(name), got, want)
	}
	return nil
}

// reopen is safe against a concurrent Close.
func reopen(file *os.File) (again *os.File, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { again, err = os.Open(fmt.Sprint("/proc/self/fd/", fd)) })
	return again, errors.Join(closed, err)
}

// syncParents makes a new path last, even if its directory is new too.
func syncParents(path string) error {
	return errors.Join(atomicfile.SyncDir(filepath.Dir(path)), atomicfile.SyncDir(filepath.Dir(filepath.Dir(path))))
}
