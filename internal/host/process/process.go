//go:build linux

package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Process names one process, and never a later one with the same pid. It needs no closing.
type Process struct {
	pid     int
	started uint64
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.pid }

// Alive is false once the process has ended, whether or not it has been reaped.
func (p *Process) Alive() bool {
	pidfd, err := p.open()
	if err == nil {
		_ = pidfd.Close()
	}
	return !errors.Is(err, ErrNotRunning)
}

// Wait returns nil once the process has ended. It holds no thread.
func (p *Process) Wait(ctx context.Context) error {
	pidfd, err := p.open()
	if err != nil {
		return unlessEnded(err)
	}
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { _ = pidfd.SetReadDeadline(time.Now()) })()
	raw, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Read(ended)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	return err
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal unix.Signal) error {
	pidfd, err := p.open()
	if err != nil {
		return unlessEnded(err)
	}
	defer pidfd.Close()
	if err := unix.PidfdSendSignal(int(pidfd.Fd()), signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal process %d: %w", p.pid, err)
	}
	return nil
}

// Stop sends SIGTERM, and SIGKILL after patience. It returns once the process has ended.
func (p *Process) Stop(ctx context.Context, patience time.Duration) error {
	if err := p.Signal(unix.SIGTERM); err != nil {
		return err
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := p.Wait(patient); err == nil || ctx.Err() != nil {
		return err
	}
	return p.Kill(ctx)
}

// Kill sends SIGKILL and returns once the process has ended.
func (p *Process) Kill(ctx context.Context) error {
	if err := p.Signal(unix.SIGKILL); err != nil {
		return err
	}
	return p.Wait(ctx)
}

// open returns a pidfd, or ErrNotRunning. The pidfd pins whichever process has the pid,
// so the identity is checked after it is opened.
func (p *Process) open() (*os.File, error) {
	fd, err := unix.PidfdOpen(p.pid, 0)
	// The last two mean that the pid now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", p.pid, err)
	}
	s, err := readStat(p.pid)
	if err == nil && (s.started != p.started || ended(uintptr(fd))) {
		err = ErrNotRunning
	}
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

func ended(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func unlessEnded(err error) error {
	if errors.Is(err, ErrNotRunning) {
		return nil
	}
	return err
}
