package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"

	"drover/internal/store"
)

func (f *providerFlags) openState(log *slog.Logger) (store.Store, *store.Sealer, error) {
	path := f.state
	if path == "" {
		if f.backend == backendFake {
			return &store.Memory{}, store.NewSealer(), nil
		}
		dir, err := defaultStateDir()
		if err != nil {
			return nil, nil, fmt.Errorf("find a place for the state: %w; set --state", err)
		}
		path = filepath.Join(dir, url.PathEscape(f.label)+".db")
		log.Info("keeping state in the default place", "state", path)
	}
	state, err := store.OpenBolt(path)
	if err != nil {
		return nil, nil, fmt.Errorf("open --state %s: %w", path, err)
	}
	sealer, err := store.OpenSealer(path + ".key")
	if err != nil {
		return nil, nil, errors.Join(err, state.Close())
	}
	return state, sealer, nil
}

// defaultStateDir honours systemd's StateDirectory, then the XDG base directories.
func defaultStateDir() (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0], nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "drover"), nil
	}
	if os.Geteuid() == 0 {
		return "/var/lib/drover", nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "drover"), err
}
