// Package testenv gives tests what they need from the machine. A test that lacks something is skipped with the
// reason, except under CI=true, where it fails: a green CI run has left nothing out.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Root requires that the test runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		lacks(t, "needs root")
	}
}

// Programs requires that the named programs are on PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			lacks(t, "needs %s on PATH; make test installs it", name)
		}
	}
}

// Full skips a slow test, under CI too, unless make test-full runs it.
func Full(t testing.TB) {
	t.Helper()
	if os.Getenv("DROVER_TEST_FULL") != "1" {
		t.Skip("slow; make test-full runs it")
	}
}

// TinyGuest requires QEMU and the busybox guest, and returns the image's path. Boot an overlay or a copy: it is shared.
func TinyGuest(t testing.TB) string {
	t.Helper()
	return guestImage(t, "tiny.qcow2", "guests")
}

// DebianGuest is like TinyGuest, for the Debian guest with cloud-init. Call Full first: make test does not build it.
func DebianGuest(t testing.TB) string {
	t.Helper()
	return guestImage(t, "debian.qcow2", "guest-debian")
}

// NodeGuest is like TinyGuest, for the Kubernetes node. Only make test-kubernetes builds it.
func NodeGuest(t testing.TB) string {
	t.Helper()
	return guestImage(t, "node.qcow2", "guest-node")
}

func guestImage(t testing.TB, name, target string) string {
	t.Helper()
	Programs(t, "qemu-system-x86_64", "qemu-img")
	path := filepath.Join(checkout(t), "build", "guests", name)
	if _, err := os.Stat(path); err != nil {
		lacks(t, "needs a guest image; run make %s: %v", target, err)
	}
	return path
}

func lacks(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// packageDir is read before any test can change directory.
var packageDir, _ = os.Getwd()

func checkout(t testing.TB) string {
	t.Helper()
	for dir := packageDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod in or above %q; run the tests inside the checkout", packageDir)
	return ""
}
