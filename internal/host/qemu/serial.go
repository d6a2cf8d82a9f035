//go:build linux

package qemu

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"drover/internal/atomicfile"
	"drover/internal/host/unixsock"
)

// MaxLogBytes is how much of the serial log is kept.
const MaxLogBytes = 1 << 20

// Console connects to the serial port. It serves one client at a time, and a second one waits.
func (vm *VM) Console(ctx context.Context) (io.ReadWriteCloser, error) {
	if _, err := vm.process(); err != nil {
		return nil, err
	}
	conn, err := unixsock.Dial(ctx, vm.serialPath())
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// SerialLog returns the last MaxLogBytes that the guest wrote to its serial port, over all its boots.
func (vm *VM) SerialLog() ([]byte, error) { return readTail(vm.serialLogPath(), MaxLogBytes) }

// TrimLogs frees all but the last MaxLogBytes of the serial log and of QEMU's output, for each VM that has a handle.
// Call it now and then.
func (h *Host) TrimLogs() (err error) {
	h.mu.Lock()
	vms := maps.Clone(h.vms)
	h.mu.Unlock()
	for _, vm := range vms {
		err = errors.Join(err, freeHead(vm.serialLogPath()), freeHead(vm.outputPath()))
	}
	return err
}

// compactSerialLog drops the hole that TrimLogs leaves. QEMU must not be running.
func (vm *VM) compactSerialLog() error {
	if stat, err := os.Stat(vm.serialLogPath()); err != nil || stat.Size() <= MaxLogBytes {
		return nil
	}
	tail, err := vm.SerialLog()
	if err != nil {
		return err
	}
	return atomicfile.Write(vm.serialLogPath(), tail, 0o600)
}

// freeHead punches a hole, which loses nothing that QEMU appends meanwhile.
func freeHead(path string) error {
	return withLog(path, os.O_WRONLY, func(file *os.File, size int64) error {
		if size <= MaxLogBytes {
			return nil
		}
		err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size-MaxLogBytes)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return file.Truncate(0)
		}
		return err
	})
}

func readTail(path string, limit int64) (tail []byte, err error) {
	err = withLog(path, os.O_RDONLY, func(file *os.File, size int64) error {
		tail, err = io.ReadAll(io.NewSectionReader(file, max(size-limit, 0), limit))
		return err
	})
	return tail, err
}

// withLog does nothing if there is no log yet.
func withLog(path string, access int, use func(file *os.File, size int64) error) error {
	file, err := os.OpenFile(path, access, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	return use(file, stat.Size())
}
