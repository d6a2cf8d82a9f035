package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
)

const sandboxVariable = "DROVER_DEMO_SANDBOX"

// sandboxDir is empty outside the sandbox, whatever the environment says.
func sandboxDir() string {
	if os.Getpid() != 1 {
		return ""
	}
	return os.Getenv(sandboxVariable)
}

// rerunInSandbox runs this command again as the first process of new network, mount and process namespaces.
// However that process ends, the kernel then removes every guest, helper, link and mount that it left.
func rerunInSandbox(ctx context.Context, out io.Writer) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "drover-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(dir)) }()

	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), sandboxVariable+"="+dir)
	// Pipes, because a terminal may refuse output from another process group.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = struct{ io.Writer }{out}, struct{ io.Writer }{os.Stderr}, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		// With Unshareflags, Go also makes every mount private.
		Unshareflags: syscall.CLONE_NEWNS,
		Setpgid:      true,
		Pdeathsig:    syscall.SIGKILL,
	}
	// Pdeathsig follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make namespaces for the demo (`drover demo --sim` needs none): %w", err)
	}
	switch err := cmd.Wait(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted; the demo's guests, processes and files are gone")
	default:
		return fmt.Errorf("the demo failed, and left nothing behind: %w", err)
	}
}

// furnishSandbox gives the new namespaces their own /proc, a loopback, and files that go when they do.
func furnishSandbox(dir string) error {
	if err := syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc for the demo: %w", err)
	}
	if err := syscall.Mount("tmpfs", dir, "tmpfs", syscall.MS_NOSUID|syscall.MS_NODEV, "mode=0700"); err != nil {
		return fmt.Errorf("mount %s for the demo: %w", dir, err)
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return fmt.Errorf("bring up the demo's loopback: %w", err)
	}
	return nil
}
