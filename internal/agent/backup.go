package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"drover/api/host"
	"drover/internal/agent/config"
	"drover/internal/host/qemu"
	"drover/internal/store"
)

// DatabaseFile holds the records.
func DatabaseFile(cfg *config.Config) string { return filepath.Join(cfg.Database.Path, "agent.db") }

func vmsDir(cfg *config.Config) string { return filepath.Join(cfg.Database.Path, "vms") }

// ClaimFormat stamps a new database, or says why this version cannot read a used one.
func ClaimFormat(s store.Store) error { return store.ClaimFormat(s, formatOwner, formatVersion) }

// Backup returns the records as they are now. It holds no disks, and not the key to the guests' metadata.
func (a *Agent) Backup() ([]byte, error) { return store.Backup(a.store) }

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

// Restore fills the empty database of an agent that is not running, and returns the VMs that the backup does not know.
// Those would lose their network, so it refuses while one runs, unless it may disconnect them.
func Restore(cfg *config.Config, backup io.Reader, disconnect bool) ([]UnknownVM, error) {
	a, err := readBackup(cfg, backup)
	if err != nil {
		return nil, fmt.Errorf("read the backup: %w", err)
	}
	if err := errors.Join(a.checkKey(), a.keepRunningVMsOn()); err != nil {
		return nil, err
	}
	unknown, err := a.unknownVMs()
	if err != nil {
		return nil, err
	}
	for _, vm := range unknown {
		if vm.Pid != 0 && !disconnect {
			return unknown, errors.New("VMs that the backup does not know are running, and would lose their network: shut them down, or pass --disconnect-unknown")
		}
	}
	database, err := store.OpenBolt(DatabaseFile(cfg))
	if err == nil {
		err = errors.Join(store.Copy(database, a.store), database.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", DatabaseFile(cfg), err)
	}
	return unknown, nil
}

// readBackup returns an agent that only has records, in memory, of what has secrets or a QEMU.
func readBackup(cfg *config.Config, backup io.Reader) (*Agent, error) {
	records, err := store.ReadBackup(backup)
	if err != nil {
		return nil, err
	}
	if err := store.CheckFormat(records, formatOwner, formatVersion); err != nil {
		return nil, err
	}
	a := &Agent{cfg: cfg, store: records}
	a.Images = newTable[imageSpec, host.Image](a, "image", nil)
	a.WarmImages = newTable[warmSpec, host.WarmImage](a, "warm-image", nil)
	a.VMs = newTable[vmSpec, host.VM](a, "vm", nil)
	return a, errors.Join(a.Images.load(), a.WarmImages.load(), a.VMs.load())
}

// checkKey fails now, rather than at a start that would make a new key and then be unable to read the records.
func (a *Agent) checkKey() error {
	sealed := map[string][]byte{}
	for _, r := range a.VMs.records {
		sealed[r.ID] = r.Spec.SealedSecrets
	}
	for _, r := range a.Images.records {
		sealed[r.ID] = r.Spec.SealedSource
	}
	if len(sealed) == 0 {
		return nil
	}
	path := DatabaseFile(a.cfg) + ".key"
	sealer, err := store.ReadSealer(path)
	for id, secret := range sealed {
		if err == nil {
			_, err = sealer.Unseal(secret, id)
		}
	}
	if err != nil {
		return fmt.Errorf("put the key that the backup was made with at %s: %w", path, err)
	}
	return nil
}

// keepRunningVMsOn keeps an old record from stopping a VM that was started since, or rolling back one that was finished.
func (a *Agent) keepRunningVMsOn() error {
	for _, r := range a.VMs.records {
		if r.State == host.Deleting || qemu.PidIn(filepath.Join(vmsDir(a.cfg), r.ID)) == 0 {
			continue
		}
		on := *r
		on.State, on.Error, on.Built, on.Force, on.Spec.Off = host.Starting, "", true, false, false
		if err := a.VMs.save(&on); err != nil {
			return err
		}
	}
	return nil
}

// unknownVMs expects the agent's lock to be held. A VM's directory is made after its record, and removed before it.
func (a *Agent) unknownVMs() (unknown []UnknownVM, err error) {
	entries, err := os.ReadDir(vmsDir(a.cfg))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	known := map[string]bool{}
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
