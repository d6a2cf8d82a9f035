//go:build linux

package qemu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"drover/internal/host/unixsock"
)

// listen makes a socket for QEMU to inherit.
func listen(path string) (*os.File, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), removeStaleSocket(path)); err != nil {
		return nil, err
	}
	return unixsock.Listen(path, 1)
}

// removeStaleSocket spares a socket that is in use: it is somebody else's.
func removeStaleSocket(path string) error {
	if !errors.Is(unixsock.Check(path), unix.ECONNREFUSED) {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
