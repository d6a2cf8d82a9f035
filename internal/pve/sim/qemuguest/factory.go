// Package qemuguest puts a real Linux guest, with the real qemu-guest-agent, inside each VM of the simulator.
// Guests are emulated and have no network, so they need no privileges.
package qemuguest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"drover/internal/pve/sim/guest"
)

const (
	qemuSystem   = "qemu-system-x86_64"
	qemuImg      = "qemu-img"
	defaultImage = "build/guests/tiny.qcow2"
)

// NewFactory returns a maker of guests that boot the qcow2 file image and keep their own changes under dir.
// An empty image means the one that make guests builds.
func NewFactory(dir, image string) (func(vmid int) guest.Guest, error) {
	image, err := FindImage(image)
	if err != nil {
		return nil, err
	}
	for _, program := range []string{qemuSystem, qemuImg} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("real guests need QEMU; install it, or use scripted guests: %w", err)
		}
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the directory for guests' disks: %w", err)
	}
	return func(vmid int) guest.Guest {
		return &vm{dir: filepath.Join(dir, fmt.Sprint("vm-", vmid)), image: image}
	}, nil
}

// FindImage looks for the tiny guest if image is empty. It returns an absolute path, since
// an overlay resolves a relative one from its own directory.
func FindImage(image string) (string, error) {
	if image != "" {
		if _, err := os.Stat(image); err != nil {
			return "", fmt.Errorf("guest image: %w", err)
		}
		return filepath.Abs(image)
	}
	for _, start := range []func() (string, error){os.Getwd, os.Executable} {
		dir, err := start()
		for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if path, err := filepath.EvalSymlinks(filepath.Join(dir, defaultImage)); err == nil {
				return path, nil
			}
		}
	}
	return "", errors.New("no " + defaultImage + " in or above the working directory or this program's; run make guests")
}
