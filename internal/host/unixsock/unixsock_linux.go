// Package unixsock makes and reaches private Unix sockets, however deep their directories.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Listen makes a socket that only its owner can reach, for another process to inherit.
// Clients can connect at once, and wait for that process to accept.
func Listen(path string, backlog int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	err = withAddress(path, func(address string) error {
		// The file takes its mode from the socket.
		if err := unix.Fchmod(fd, 0o600); err != nil {
			return err
		}
		if err := unix.Bind(fd, &unix.SockaddrUnix{Name: address}); err != nil {
			return err
		}
		return unix.Listen(fd, backlog)
	})
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Dial connects to a socket.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	var conn net.Conn
	err := withAddress(path, func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		failure.Addr = &net.UnixAddr{Name: path, Net: "unix"} // the short name would only confuse
	}
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// Check succeeds if a process holds the socket. It does not take the socket's one
// connection: a datagram socket is refused either way, but for different reasons.
func Check(path string) error {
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

// withAddress calls use with a name for path that fits a socket address.
func withAddress(path string, use func(address string) error) error {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
