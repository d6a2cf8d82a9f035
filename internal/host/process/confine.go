//go:build linux

package process

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Accounts, subordinate ids and systemd's container ranges all stay out of this range.
const (
	firstUID = 0x7000_0000
	uidCount = 0x0ffe_0000
)

// UID hashes id to one of 268 million user ids that have no account.
func UID(id string) uint32 {
	sum := sha256.Sum256([]byte(id))
	return firstUID + binary.BigEndian.Uint32(sum[:])%uidCount
}

func (s Spec) attributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setsid: true}
	if s.UID != 0 {
		attributes.Credential = &syscall.Credential{Uid: s.UID, Gid: s.UID}
	}
	return attributes
}

// confined calls fork on a thread that has the restrictions which its child is to inherit.
// They cannot be undone, so the thread ends afterwards.
func (s Spec) confined(fork func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. Holding it sends the next attempt to another.
			defer runtime.UnlockOSThread()
			result <- s.confined(fork)
			return
		}
		err := s.restrictThread()
		if err == nil {
			err = fork()
		}
		result <- err
	}()
	return <-result
}

func (s Spec) restrictThread() error {
	if s.Namespace != nil {
		if err := unix.Setns(int(s.Namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter network namespace %s: %w", s.Namespace.Name(), err)
		}
	}
	if len(s.Devices) > 0 {
		if err := s.privateDev(); err != nil {
			return fmt.Errorf("make a private /dev: %w", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	if s.UID == 0 {
		return nil
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("clear ambient capabilities: %w", err)
	}
	for capability := uintptr(0); ; capability++ {
		switch err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); {
		case errors.Is(err, unix.EINVAL): // past the kernel's last one
			return nil
		case err != nil:
			return fmt.Errorf("drop capabilities (this needs root): %w", err)
		}
	}
}

// privateDev moves the thread to a mount namespace whose /dev has copies of the devices.
func (s Spec) privateDev() error {
	nodes := map[string]unix.Stat_t{}
	for _, device := range append([]string{os.DevNull}, s.Devices...) {
		var stat unix.Stat_t
		if err := unix.Stat(device, &stat); err != nil {
			return fmt.Errorf("%s: %w", device, err)
		}
		nodes["/dev/"+filepath.Base(device)] = stat
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	// Without this, the next mount would cover the host's /dev too.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := unix.Mount("dev", "/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=4k"); err != nil {
		return err
	}
	for path, stat := range nodes {
		if err := unix.Mknod(path, stat.Mode&unix.S_IFMT|0o600, int(stat.Rdev)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := os.Chown(path, int(s.UID), int(s.UID)); err != nil {
			return err
		}
	}
	return nil
}
