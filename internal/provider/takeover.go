package provider

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"drover/internal/atomicfile"
	"drover/internal/store"
)

// ImportInPlace replaces a state file of BigFleet's own provider with one of ours, and returns where it has kept the original.
// Any other file is left as it is. However it is interrupted, the path holds the old state or all of the new.
func ImportInPlace(path string) (original string, err error) {
	if legacy, err := holdsLegacyState(path); err != nil || !legacy {
		return "", err
	}
	// The lock on this file keeps a second provider from importing at the same time.
	lock, err := store.OpenBolt(path + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.Remove(path+".lock"), lock.Close()) }()
	content, err := os.ReadFile(path)
	if err != nil || !IsLegacyState(content) {
		return "", err
	}
	imported, err := Import(content)
	if err != nil {
		return "", err
	}
	// The hash keeps the original of an earlier takeover from being overwritten.
	sum := sha256.Sum256(content)
	original = fmt.Sprintf("%s.bigfleet-%x.json", path, sum[:4])
	if err := atomicfile.Write(original, content, 0o600); err != nil {
		return "", err
	}

	building := path + ".importing"
	if err := os.Remove(building); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	state, err := store.OpenBolt(building)
	if err != nil {
		return "", err
	}
	if err := errors.Join(store.Copy(state, imported), state.Close()); err != nil {
		return "", err
	}
	if err := os.Rename(building, path); err != nil {
		return "", err
	}
	return original, atomicfile.SyncDir(filepath.Dir(path))
}

func holdsLegacyState(path string) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	start, _ := bufio.NewReader(file).Peek(64) // it may be shorter
	return IsLegacyState(start), nil
}
