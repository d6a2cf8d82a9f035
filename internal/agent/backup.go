package agent

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"drover/internal/agent/config"
	"drover/internal/store"
)

func databaseFile(cfg *config.Config) string { return filepath.Join(cfg.Database.Path, "agent.db") }

// Backup returns the records as they are now. It holds no disks, and not the key to the guests' metadata.
func (a *Agent) Backup() ([]byte, error) { return store.Backup(a.store) }

// Restore fills the empty database of an agent that is not running.
func Restore(cfg *config.Config, backup io.Reader) error {
	records, err := store.ReadBackup(backup)
	if err == nil {
		err = store.CheckFormat(records, formatOwner, formatVersion)
	}
	if err != nil {
		return fmt.Errorf("read the backup: %w", err)
	}
	database, err := store.OpenBolt(databaseFile(cfg))
	if err == nil {
		err = errors.Join(store.Copy(database, records), database.Close())
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", databaseFile(cfg), err)
	}
	return nil
}
