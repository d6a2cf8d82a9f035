package agent

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"drover/api/host"
	"drover/internal/agent/config"
	"drover/internal/host/qemu"
	"drover/internal/store"
)

// Backup returns the records as they are now. It holds no disks, and not the key to the guests' metadata.
func (a *Agent) Backup() ([]byte, error) { return store.Backup(a.store) }

// Restore fills the empty database of an agent that is not running, and returns the VMs that the backup does not know.
// Those would lose their network, so it refuses while one runs, unless it may disconnect them.
func Restore(cfg *config.Config, backup io.Reader, disconnect bool) ([]UnknownVM, error) {
	a, err := readBackup(cfg, backup)
	if err != nil {
		return nil, fmt.Errorf("read the backup: %w", err)
	}
	if err := errors.Join(a.checkKey(), a.keepVMsThatMovedOn()); err != nil {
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

// keepVMsThatMovedOn keeps an old record from stopping a VM that was started since, or remaking the disks of one that was finished.
func (a *Agent) keepVMsThatMovedOn() error {
	for _, r := range a.VMs.records {
		dir := filepath.Join(vmsDir(a.cfg), r.ID)
		finished := r.State == host.Creating && qemu.HasRunIn(dir)
		if r.State == host.Deleting || !finished && qemu.PidIn(dir) == 0 {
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
