package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/provider"
	"drover/internal/store"
	"drover/internal/store/etcd"
)

func (d *daemon) openLocalState() (store.Store, *store.Sealer, error) {
	path := d.state.place
	if strings.Contains(path, "://") {
		return nil, nil, fmt.Errorf("--state must be a file, or begin with %s", etcd.Scheme)
	}
	if path == "" {
		if d.backend == backendFake {
			return &store.Memory{}, store.NewSealer(), nil
		}
		var err error
		if path, err = defaultStatePath(d.label); err != nil {
			return nil, nil, fmt.Errorf("find a place for the state: %w; set --state", err)
		}
		d.log.Info("keeping state in the default place", "state", path)
	}
	if original, err := provider.ImportInPlace(path); err != nil {
		return nil, nil, fmt.Errorf("import --state %s: %w", path, err)
	} else if original != "" {
		d.log.Info("imported the state of BigFleet's provider", "state", path, "original", original)
	}
	state, err := store.OpenBolt(path)
	if err != nil {
		return nil, nil, fmt.Errorf("open --state %s: %w", path, err)
	}
	sealer, err := store.OpenSealer(cmp.Or(d.state.keyFile, path+".key"))
	if err != nil {
		return nil, nil, errors.Join(err, state.Close())
	}
	return state, sealer, nil
}

func defaultStatePath(label string) (string, error) {
	dir, err := defaultStateDir()
	return filepath.Join(dir, url.PathEscape(label)+".db"), err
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
