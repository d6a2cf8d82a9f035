//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"drover/internal/host/process"
)

const (
	checkTimeout = 10 * time.Minute
	// capped runs its arguments with 2 GiB of address space and two minutes of CPU.
	capped = `ulimit -v 2097152 && ulimit -t 120 && ulimit -c 0 && exec "$@"`
	// leakedClusters is qemu-img check's exit code for wasted space, which is harmless.
	leakedClusters = 3
)

func findQEMUImg() (string, error) {
	path, err := exec.LookPath("qemu-img")
	if err != nil {
		return "", errors.New("qemu-img is not on PATH: install qemu-utils (Debian, Ubuntu) or qemu-img (Fedora, RHEL)")
	}
	return path, nil
}

// checkQCOW2 catches truncated and corrupt images. The file must be in a private directory.
func checkQCOW2(ctx context.Context, file *os.File) error {
	qemuImg, err := findQEMUImg()
	if err != nil {
		return err
	}
	// qemu-img takes no descriptors, so it has to open the file again as another user.
	if err := file.Chmod(0o444); err != nil {
		return err
	}
	readOnly, err := os.Open(file.Name())
	if err != nil {
		return err
	}
	defer readOnly.Close()
	spec := process.Spec{
		Path:  "/bin/sh",
		Args:  []string{"-c", capped, "sh", qemuImg, "check", "-q", "-f", "qcow2", "/proc/self/fd/3"},
		Env:   []string{"MALLOC_ARENA_MAX=1"},
		Files: []*os.File{readOnly},
	}
	if os.Geteuid() == 0 {
		spec.UID = process.UID(file.Name())
	}
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var complaint head
	err = process.Run(limited, spec, nil, &complaint)
	exit, ran := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case ran && exit.ExitCode() != leakedClusters:
		return fmt.Errorf("%w: it is truncated or damaged: qemu-img check: %w: %s", ErrNotAllowed, err, &complaint)
	case !ran && err != nil:
		return fmt.Errorf("qemu-img check: %w", err)
	}
	return file.Chmod(0o400)
}

// head keeps the start of a program's output.
type head struct{ text []byte }

func (h *head) Write(p []byte) (int, error) {
	h.text = append(h.text, p[:min(len(p), 512-len(h.text))]...)
	return len(p), nil
}

func (h *head) String() string { return strings.Join(strings.Fields(string(h.text)), " ") }
