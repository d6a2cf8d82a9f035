//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// withAddress calls use with a name for path that fits a socket address, however deep its directory.
func withAddress(path string, use func(address string) error) error {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// listen makes a socket for QEMU to inherit. Clients can connect at once, and wait for it to accept.
func listen(path string) (*os.File, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), removeStaleSocket(path)); err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = withAddress(path, func(address string) error {
		if err := unix.Fchmod(fd, 0o600); err != nil {
			return err
		}
		if err := unix.Bind(fd, &unix.SockaddrUnix{Name: address}); err != nil {
			return err
		}
		return unix.Listen(fd, 1)
	})
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

func dial(ctx context.Context, path string) (conn net.Conn, err error) {
	err = withAddress(path, func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	if withAddress, ok := errors.AsType[*net.OpError](err); ok {
		err = withAddress.Err // the short name would only confuse
	}
	return conn, err
}

// checkListening succeeds if a process holds the socket. It does not take the socket's one
// connection: a datagram socket is refused either way, but for different reasons.
func checkListening(path string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	err = withAddress(path, func(address string) error { return unix.Connect(fd, &unix.SockaddrUnix{Name: address}) })
	if errors.Is(err, unix.EPROTOTYPE) {
		return nil
	}
	return err
}

// removeStaleSocket spares a socket that is in use: it is somebody else's.
func removeStaleSocket(path string) error {
	if !errors.Is(checkListening(path), unix.ECONNREFUSED) {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
