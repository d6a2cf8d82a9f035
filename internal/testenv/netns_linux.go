package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"drover/internal/host/netns"
)

const isolatedVariable = "DROVER_TEST_ISOLATED"

// Isolate is for TestMain: os.Exit(testenv.Isolate(m)). As root it runs the tests in network, mount and process
// namespaces of their own: only lo exists there, and not even a panic leaves a process behind. Without root it just runs them.
func Isolate(m *testing.M) int {
	if os.Getenv(isolatedVariable) != "" && os.Getpid() == 1 {
		if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			fmt.Fprintln(os.Stderr, "mounting the tests' own /proc:", err)
			return 1
		}
	}
	if os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		return m.Run()
	}
	code, err := rerunIsolated()
	if err != nil {
		fmt.Fprintln(os.Stderr, "running the tests in namespaces of their own:", err)
		return 1
	}
	return code
}

func rerunIsolated() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ns, err := newNamespace()
	if err != nil {
		return 0, err
	}
	defer ns.Close()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// With Unshareflags, Go also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	var exit *exec.ExitError
	if err = netns.Do(ns, cmd.Run); errors.As(err, &exit) && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

// Namespace makes a named network namespace with lo up, and removes it after the test. It requires root and Isolate.
func Namespace(t testing.TB, dir, name string) *os.File {
	t.Helper()
	Root(t)
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("call testenv.Isolate from TestMain first")
	}
	ns, err := newNamespace()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ns.Close() })
	if err := netns.Bind(ns, dir, name, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := netns.Unbind(dir, name); err != nil {
			t.Error(err)
		}
	})
	return ns
}

func newNamespace() (*os.File, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	if err := netns.Do(ns, func() error { return netlink.LinkSetUp(lo) }); err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}
