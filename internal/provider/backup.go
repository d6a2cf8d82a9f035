package provider

import (
	"bytes"
	"context"
	"errors"

	"drover/internal/store"
)

// Backup returns the state as it is now.
func (p *Provider) Backup() ([]byte, error) { return store.Backup(p.cfg.Store) }

// CheckState says why a store is not the state of a provider that this version can run on.
func CheckState(s store.Store) error { return store.CheckFormat(s, formatOwner, formatVersion) }

// IsLegacyState says that a file's first bytes are those of the state of BigFleet's own provider.
func IsLegacyState(content []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(content), []byte("{"))
}

// ReadBackup takes what Backup returned, or a state file of BigFleet's own provider.
func ReadBackup(content []byte) (store.Store, error) {
	if IsLegacyState(content) {
		return Import(content)
	}
	state, err := store.ReadBackup(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return state, errors.Join(CheckState(state), state.Commit(store.Change{Key: restoredKey, Value: []byte("1")}))
}

// audit runs once after a restore. Machines have moved on since the backup, so where a VM's marks
// contradict its record, the VM is believed.
func (p *Provider) audit(ctx context.Context) error {
	inventory, err := p.describe(ctx, p.readySpares())
	if err != nil {
		return err
	}
	for _, vm := range inventory.Unknown {
		m := p.copyOf(vm.MachineID)
		if !m.occupied() || m.agreesWith(vm) {
			continue
		}
		m = &Machine{ID: m.ID, Marks: m.Marks}
		if p.adopt(m, vm) {
			if err := p.save(m, eraseBlob(m)); err != nil {
				return err
			}
		}
	}
	return p.cfg.Store.Commit(store.Change{Key: restoredKey})
}

func (m *Machine) agreesWith(vm FoundVM) bool {
	if m.CreatedBy != vm.CreatedBy && m.CreatedBy != "" {
		return false
	}
	return vm.Standing == Unmarked || m.State == Failed && !m.Failure.Vacant ||
		(vm.Standing == Assigned) == (m.Cluster != "") && vm.Cluster == m.Cluster
}
