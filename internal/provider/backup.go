package provider

import (
	"bytes"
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
