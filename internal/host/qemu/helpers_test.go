//go:build linux

package qemu

import (
	"context"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"drover/internal/host/image"
	"drover/internal/host/netns"
	"drover/internal/testenv"
)

const (
	testID = "k3x9q2ab"
	// longEnough bounds waits that should be short, on a machine that may be very busy.
	longEnough = 4 * time.Minute
)

var longestName = strings.Repeat("n", 58) + ",a=b,"

// bare runs only firmware, which never heeds the power button.
var bare = Spec{MemoryMiB: 32, CPUs: 1}

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// deepConfig has directories whose paths alone are too long for a socket address.
func deepConfig(t testing.TB) Config {
	root := filepath.Join(t.TempDir(), strings.Repeat("deep,", 30))
	return Config{RunDir: root + "/run", StateDir: root + "/state", UEFIVarsDir: root + "/efi", Accel: "tcg", Log: slog.New(slog.DiscardHandler)}
}

// handle returns a VM as a newly started agent would see it.
func handle(t testing.TB, config Config) *VM {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, program, "qemu-img")
	host, err := NewHost(t.Context(), config)
	require.NoError(t, err)
	vm := host.VM(testID, longestName)
	t.Cleanup(func() {
		assert.NoError(t, vm.Kill(context.Background()))
		host.Close()
	})
	return vm
}

func requireStatus(t *testing.T, vm *VM, want Status) {
	t.Helper()
	status, err := vm.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, status)
}

// waiting starts a Wait, and returns a function that checks its result.
func waiting(t *testing.T, vm *VM) func(want Status) {
	result := make(chan Status, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), longEnough)
		defer cancel()
		status, err := vm.Wait(ctx)
		assert.NoError(t, err)
		result <- status
	}()
	return func(want Status) {
		t.Helper()
		require.Equal(t, want, <-result)
	}
}

func requireNoFiles(t *testing.T, config Config) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(filepath.Dir(config.RunDir), func(path string, entry fs.DirEntry, err error) error {
		assert.True(t, entry.IsDir() && entry.Name() != testID, "%s is left", path)
		return err
	}))
}

// newDisk is an overlay of an image in the catalogue, or a blank disk.
func newDisk(t *testing.T, vm *VM, catalogue image.Catalogue, imageID, dev string) Disk {
	t.Helper()
	path := filepath.Join(vm.Dir(), dev)
	require.NoError(t, catalogue.CreateDisk(t.Context(), imageID, path, 1<<30))
	chain, err := catalogue.OpenDisk(imageID, path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = chain.Close() })
	return Disk{dev, chain}
}

func newNIC(t *testing.T, ns *os.File, name string, last byte) NIC {
	t.Helper()
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Queues: 1, NonPersist: true,
		Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
	}
	require.NoError(t, netns.Do(ns, func() error {
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		return netlink.LinkSetUp(tap)
	}))
	t.Cleanup(func() { _ = tap.Fds[0].Close() })
	return NIC{Tap: tap.Fds[0], MAC: net.HardwareAddr{2, 0, 0, 0, 0, last}, MTU: 1450}
}

func link(t *testing.T, ns *os.File, name string) (found netlink.Link) {
	assert.NoError(t, netns.Do(ns, func() (err error) {
		found, err = netlink.LinkByName(name)
		return err
	}))
	return found
}

func inGuest(t *testing.T, vm *VM, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), longEnough)
	defer cancel()
	pid, err := vm.Agent().Exec(ctx, []string{"/bin/sh", "-c", script}, nil)
	require.NoError(t, err)
	for {
		status, err := vm.Agent().ExecStatus(ctx, pid)
		require.NoError(t, err)
		if status.Exited {
			require.Zero(t, status.ExitCode, "%s", status.Stderr)
			return strings.TrimSpace(string(status.Stdout))
		}
		time.Sleep(20 * time.Millisecond)
	}
}
