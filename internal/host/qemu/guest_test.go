//go:build linux

package qemu

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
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

func tinyCatalogue(t *testing.T) image.Catalogue {
	t.Helper()
	guest := testenv.TinyGuest(t)
	catalogue := image.Catalogue{Dir: t.TempDir(), Allowed: image.Dirs{filepath.Dir(guest)}}
	_, err := catalogue.Import(t.Context(), "tiny", guest, "", nil)
	require.NoError(t, err)
	return catalogue
}

func TestGuest(t *testing.T) {
	t.Parallel()
	config := deepConfig(t)
	vm, catalogue, ns := handle(t, config), tinyCatalogue(t), testenv.Namespace(t, t.TempDir(), "vpc")
	require.NoError(t, vm.Start(t.Context(), Spec{
		Namespace: ns, MemoryMiB: 256, CPUs: 1, SeedURL: "http://169.254.169.254/a,uuid=b",
		NICs:  []NIC{newNIC(t, ns, "first", 1), newNIC(t, ns, "second", 2)},
		Disks: []Disk{newDisk(t, vm, catalogue, "", "sdc"), newDisk(t, vm, catalogue, "", "vdb"), newDisk(t, vm, catalogue, "tiny", "vda")},
	}))

	t.Run("hardware", func(t *testing.T) {
		assert.Equal(t, strings.Join([]string{
			"ds=nocloud-net;s=http://169.254.169.254/a,uuid=b/", uuid(testID),
			"02:00:00:00:00:01", "1450", "02:00:00:00:00:02", "vdavdb", "sdc",
		}, "\n"), inGuest(t, vm, `cd /sys/bus/pci/devices
			cat /sys/class/dmi/id/product_serial /sys/class/dmi/id/product_uuid *:03.0/*/net/*/address *:03.0/*/net/*/mtu *:04.0/*/net/*/address
			cat *:1f.0/*/block/*/serial *:1f.1/*/block/*/serial; echo
			tail -c 3 /sys/block/sda/device/vpd_pg80
			[ "$(cat /sys/block/vdb/queue/discard_max_bytes)" != 0 ]`))
	})

	t.Run("console and log", func(t *testing.T) {
		console, err := vm.Console(t.Context())
		require.NoError(t, err)
		defer console.Close()
		defer time.AfterFunc(longEnough, func() { _ = console.Close() }).Stop()
		_, err = fmt.Fprintln(console, "echo $((6*7))@")
		require.NoError(t, err)
		for in, line := bufio.NewReader(console), ""; !strings.HasSuffix(line, "42@"); {
			line, err = in.ReadString('@')
			require.NoError(t, err)
		}
		require.NoError(t, console.Close())
		inGuest(t, vm, "echo nobody listens >/dev/ttyS0")
		require.Eventually(t, func() bool {
			log, _ := vm.SerialLog()
			return strings.Contains(string(log), "42@") && strings.Contains(string(log), "nobody listens")
		}, longEnough, 20*time.Millisecond)
	})

	t.Run("replug", func(t *testing.T) {
		old := link(t, ns, "first")
		require.NoError(t, netns.Do(ns, func() error { return netlink.LinkDel(old) }))
		require.NoError(t, vm.Replug(t.Context(), 0, newNIC(t, ns, "third", 1)))
		require.Eventually(t, func() bool { return link(t, ns, "third").Attrs().Statistics.RxPackets > 0 }, longEnough, 20*time.Millisecond)
	})

	t.Run("powers down while nobody watches", func(t *testing.T) {
		until := waiting(t, vm)
		_, err := vm.Agent().Exec(t.Context(), []string{"poweroff"}, nil)
		if err != nil {
			t.Log("the guest went down before it replied:", err)
		}
		until(PoweredDown)
		restarted := handle(t, config)
		requireStatus(t, restarted, PoweredDown)

		old := restarted.Pid()
		require.NoError(t, restarted.Start(t.Context(), bare))
		requireStatus(t, restarted, Running)
		assert.NotEqual(t, old, restarted.Pid())
	})
}

func TestShutdownDuringBootIsClean(t *testing.T) {
	t.Parallel()
	config := deepConfig(t)
	vm := handle(t, config)
	require.NoError(t, vm.Start(t.Context(), Spec{MemoryMiB: 256, CPUs: 1, Disks: []Disk{newDisk(t, vm, tinyCatalogue(t), "tiny", "sda")}}))
	require.NoError(t, os.Remove(vm.agentPath())) // leaves only the button
	require.NoError(t, vm.Shutdown(t.Context(), longEnough))
	requireStatus(t, vm, Off)
	log, err := vm.SerialLog()
	require.NoError(t, err)
	assert.Contains(t, string(log), "Power down")
	require.NoError(t, vm.Remove())
	requireNoFiles(t, config)
}

func TestDebianBootsByUEFI(t *testing.T) {
	t.Parallel()
	testenv.Full(t)
	guest := testenv.DebianGuest(t)
	vm, dirs := handle(t, deepConfig(t)), image.Dirs{t.TempDir(), filepath.Dir(guest)}
	overlay := filepath.Join(dirs[0], "overlay")
	require.NoError(t, exec.Command("qemu-img", "create", "-f", "qcow2", "-b", guest, "-F", "qcow2", overlay).Run())
	info, err := dirs.Inspect(t.Context(), overlay)
	require.NoError(t, err)
	chain, err := dirs.Open(info)
	require.NoError(t, err)
	defer chain.Close()

	require.NoError(t, vm.Start(t.Context(), Spec{MemoryMiB: 512, CPUs: 2, UEFI: true, Disks: []Disk{{"vda", chain}}}))
	require.Eventually(t, func() bool {
		log, _ := vm.SerialLog()
		return strings.Contains(string(log), "BdsDxe: starting") && strings.Contains(string(log), "systemd")
	}, longEnough, 200*time.Millisecond)

	pair, err := vm.rememberedFirmware()
	require.NoError(t, err)
	template, err := os.ReadFile(pair.Vars)
	require.NoError(t, err)
	vars, err := os.ReadFile(vm.varsLink())
	require.NoError(t, err)
	assert.False(t, bytes.Equal(template, vars), "the firmware saved no variable")
}
