package agent

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

const watchful = impatient + "watchdog: {interval_seconds: 1}\n"

func metric(t *testing.T, h *rig.Host, series string) (value float64) {
	_, page := h.Request("GET", "http://"+h.MetricsAddr+"/metrics", "")
	_, rest, found := strings.Cut(page, "\n"+series+" ")
	require.True(t, found, series)
	_, err := fmt.Sscan(rest, &value)
	require.NoError(t, err)
	return value
}

// awaitPatrols waits until the watchdog has made that many more rounds.
func awaitPatrols(t *testing.T, h *rig.Host, rounds float64) {
	goal := metric(t, h, "drover_agent_watchdog_runs_total") + rounds
	rig.Eventually(t, "the watchdog", func() (bool, string) {
		return metric(t, h, "drover_agent_watchdog_runs_total") >= goal, "too few rounds"
	})
}

// The kills come at growing delays, until one comes too late to interrupt anything. That passes every step on any machine.
func TestKilledAtEachStepItConverges(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient)
	killAfter := func(delay time.Duration) (interrupted bool) {
		time.Sleep(delay)
		h.Start()
		return strings.Contains(h.Log(), "msg=resuming")
	}
	accept := func(_ host.Resource, err error) { require.NoError(t, err) }
	for delay, interrupted := time.Duration(0), true; interrupted; delay += delay/2 + 3*time.Millisecond {
		accept(h.VPCs().Create(h.Context(), host.VPCRequest{Name: "vp-a", CIDR: "10.20.0.0/16"}))
		accept(h.Subnets().Create(h.Context(), host.SubnetRequest{Name: "sn-a", VPC: "vp-a", CIDR: "10.20.1.0/24"}))
		accept(h.VMs().Create(h.Context(), rig.BlankVM("vm", "sn-a")))
		interrupted = killAfter(delay)
		rig.Await(h, h.VMs(), "vm", host.Running)
		require.Len(t, h.ChildrenLike("qemu-system"), 1, "killed after %s", delay)
		require.Len(t, h.Children(), 2, "killed after %s", delay)
		require.NotContains(t, h.Log(), "level=ERROR")

		accept(h.VMs().Delete(h.Context(), host.Ref{Name: "vm"}))
		accept(h.Subnets().Delete(h.Context(), host.Ref{Name: "sn-a"}))
		accept(h.VPCs().Delete(h.Context(), host.Ref{Name: "vp-a"}))
		interrupted = killAfter(delay) || interrupted
		rig.Await(h, h.VPCs(), "vp-a", host.Deleted)
		requireNothingLeft(t, h)
	}
}

func TestHostRebootRestartsWhatWasRunning(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient+"watchdog: {repair: false}")
	h.Network("a")
	rig.Make(h, h.VMs(), rig.BlankVM("on", "sn-a"))
	rig.Make(h, h.VMs(), rig.BlankVM("off", "sn-a"))
	_, err := h.Power(h.Context(), host.Ref{Name: "off"}, host.Stop, false)
	require.NoError(t, err)
	rig.Await(h, h.VMs(), "off", host.Stopped)

	h.PowerOff()
	h.Start()
	rig.Await(h, h.VMs(), "on", host.Running)
	rig.Await(h, h.VMs(), "off", host.Stopped)
	require.Len(t, h.ChildrenLike("qemu-system"), 1)
	children := h.Children()
	require.Zero(t, h.Stop())
	h.Config = watchful
	h.Start()
	awaitPatrols(t, h, 1)
	require.NotContains(t, h.Log(), "inconsistency")
	require.Equal(t, children, h.Children())
}

func TestAfterARebootOnAFullDiskItServesAndRecovers(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t)
	require.NoError(t, os.Mkdir(h.Path("data"), 0o700))
	require.NoError(t, syscall.Mount("tmpfs", h.Path("data"), "tmpfs", 0, "size=4m,mode=0700"))
	t.Cleanup(func() {
		h.PowerOff()
		require.NoError(t, syscall.Unmount(h.Path("data"), syscall.MNT_DETACH))
	})
	h.Config = watchful
	h.Start()
	h.Network("a")
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	// The database has no free pages for a second copy of so large a record.
	_, err := h.ChangeVM(h.Context(), host.Ref{Name: "vm"}, host.VMChange{Labels: &map[string]string{"a": strings.Repeat("x", 200<<10)}})
	require.NoError(t, err)
	h.Reboot()
	require.ErrorIs(t, os.WriteFile(h.Path("data/ballast"), make([]byte, 4<<20), 0o600), syscall.ENOSPC)

	h.Start()
	h.AwaitLog("no space left on device")
	require.NotEqual(t, host.Running, statuses(t, h)[2].State)
	require.NoError(t, os.Remove(h.Path("data/ballast")))
	awaitHealth(t, h)
}

func TestFailedCreateSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful)
	h.Network("a")
	footprint := func() string {
		return h.ShInVPC("vp-a", "ip -brief link | cut -d' ' -f1; cd "+h.Dir+"; find run data -not -type d | sort")
	}
	before := footprint()

	// The header is sound, and QEMU finds out only on opening it that the rest is not.
	broken := h.Path("disks/broken.qcow2")
	h.Sh("qemu-img create -q -f qcow2 " + broken + " 1G; printf '\\001' | dd of=" + broken + " bs=1 seek=47 conv=notrunc 2>/dev/null")
	vm := rig.BlankVM("vm", "sn-a")
	vm.Storage = append(vm.Storage, host.Disk{Dev: "vdb", Path: broken})
	_, err := h.VMs().Create(h.Context(), vm)
	require.NoError(t, err)
	_, err = h.VMs().Wait(h.Context(), host.Ref{Name: "vm"}, host.Running)
	require.ErrorContains(t, err, "L1 table")
	awaitPatrols(t, h, 1)
	require.Equal(t, before, footprint())
	require.NotContains(t, h.Log(), "inconsistency")
	require.FileExists(t, broken)

	rig.Unmake(h, h.VMs(), "vm")
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
}

func statuses(t *testing.T, h *rig.Host) []host.Status {
	vpc, err := h.VPCs().Get(h.Context(), host.Ref{Name: "vp-a"})
	require.NoError(t, err)
	subnet, err := h.Subnets().Get(h.Context(), host.Ref{Name: "sn-a"})
	require.NoError(t, err)
	vm, err := h.VMs().Get(h.Context(), host.Ref{Name: "vm"})
	require.NoError(t, err)
	return []host.Status{vpc.Status, subnet.Status, vm.Status}
}

func awaitHealth(t *testing.T, h *rig.Host) {
	rig.Eventually(t, "all to be well", func() (bool, string) {
		all, well := statuses(t, h), true
		for _, status := range all {
			well = well && status.State == host.Running && status.Drift == nil
		}
		return well, fmt.Sprint(all)
	})
}

func TestWatchdogFindsAndRepairsDrift(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "socat", "nft")
	h := rig.StartHost(t, watchful)
	subnet := h.Network("a")
	nic := rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a")).Interfaces[0]
	control := func(request string) func() {
		return func() { h.Sh("echo '" + request + "' | socat - UNIX-CONNECT:" + subnet.DHCPSocket) }
	}
	inVPC := func(command string) func() { return func() { h.ShInVPC("vp-a", command) } }
	kill := func(program string) func() {
		return func() { require.NoError(t, syscall.Kill(h.ChildrenLike(program)[0], syscall.SIGKILL)) }
	}
	for _, drift := range []struct {
		cause   func()
		finding string
	}{
		{control(`{"verb":"del-host","mac":"` + nic.MAC + `"}`), "kind=subnet name=sn-a problem=.dhcp reservation missing on the server: " + nic.MAC + " → " + nic.IP},
		{control(`{"verb":"set-host","host":{"mac":"00:22:33:00:00:99","ip":"10.20.1.99"}}`), "stale dhcp reservation on the server"},
		{control(`{"verb":"set-host","host":{"mac":"` + nic.MAC + `","ip":"10.20.1.98","default_route":true}}`), "dhcp reservation diverges for"},
		{kill("vpc-services"), "dhcp server unreachable"},
		{inVPC("ip link set " + nic.Tap + " down"), "kind=vm name=vm problem=.interface " + nic.Tap + " down"},
		{inVPC("ip link del " + subnet.Bridge), "interface " + subnet.Bridge + " not found"},
		{inVPC("nft flush ruleset"), "filter"},
		{func() { h.Sh("umount -l " + h.Path("netns/vp-a") + "; rm " + h.Path("netns/vp-a")) }, "kind=vpc name=vp-a problem=.netns missing"},
		{kill("qemu-system"), "qemu not responding on " + h.Path("run/vms/qmp/vm.sock")},
	} {
		drift.cause()
		h.AwaitLog(`level=ERROR msg="watchdog: inconsistency detected" .*` + drift.finding)
		awaitHealth(t, h)
	}
	seen := len(h.Log())
	awaitPatrols(t, h, 2)
	require.NotContains(t, h.Log()[seen:], "inconsistency")
	require.Len(t, h.Children(), 2)
	require.NotNil(t, statuses(t, h)[2].LastRepair)
	require.Positive(t, metric(t, h, `drover_agent_drift_repaired_total{kind="vpc"}`))
}

func TestWatchdogOnlyReportsWhenToldSo(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient+"watchdog: {interval_seconds: 1, repair: false}")
	subnet := h.Network("a")
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	h.ShInVPC("vp-a", "ip link set "+subnet.Bridge+" down")
	require.NoError(t, syscall.Kill(h.ChildrenLike("qemu-system")[0], syscall.SIGKILL))
	awaitPatrols(t, h, 3)
	found := statuses(t, h)
	require.Contains(t, fmt.Sprint(found[1].Drift), subnet.Bridge+" down")
	require.Equal(t, host.Failed, found[2].State, "a VM without QEMU is not running")
	require.Empty(t, h.ChildrenLike("qemu-system"))
	require.EqualValues(t, 1, metric(t, h, `drover_agent_drifting{kind="subnet"}`))

	h.ShInVPC("vp-a", "ip link set "+subnet.Bridge+" up")
	_, err := h.Power(h.Context(), host.Ref{Name: "vm"}, host.Start, false)
	require.NoError(t, err)
	awaitHealth(t, h)
}

func TestQEMUWithADeadMonitorIsNeitherDoubledNorStuck(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful)
	h.Network("a")
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	qemu := h.ChildrenLike("qemu-system")
	require.NoError(t, os.Remove(h.Path("run/vms/qmp/vm.sock")))
	h.Start()
	require.Contains(t, rig.Await(h, h.VMs(), "vm", host.Failed).Error, "qemu not responding on")
	_, err := h.Power(h.Context(), host.Ref{Name: "vm"}, host.Start, false)
	require.NoError(t, err)
	rig.Await(h, h.VMs(), "vm", host.Failed)
	require.Equal(t, qemu, h.ChildrenLike("qemu-system"))
	rig.Unmake(h, h.VMs(), "vm")
	require.Empty(t, h.ChildrenLike("qemu-system"))
}

func TestLostImageIsImportedAgainOnlyAsItWas(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful)
	source := h.Path("disks/source.raw")
	h.Sh("truncate -s 1M " + source)
	image := rig.Make(h, h.Images(), host.ImageRequest{Name: "base", Source: source})
	h.Sh("truncate -s 2M " + source + "; rm -r " + h.Path("data/images", image.ID))
	h.AwaitLog(`msg=failed kind=image .*` + image.SHA256)
	h.Sh("truncate -s 1M " + source)
	h.AwaitLog(`msg="watchdog: repaired" kind=image`)
}

func TestLostUplinkIsAnErrorUntilItIsBack(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful+"default_interface: lan")
	h.Sh("ip link add lan up type bridge")
	rig.Make(h, h.VPCs(), host.VPCRequest{Name: "vp-a", CIDR: "10.20.0.0/16"})
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-a", VPC: "vp-a", Mode: "bridge", CIDR: "192.0.2.0/24", InterfaceIP: "192.0.2.2"})
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	h.Sh("ip link del lan")
	require.Contains(t, rig.Await(h, h.Subnets(), "sn-a", host.Failed).Error, "lan")
	h.Sh("ip link add lan up type bridge")
	awaitHealth(t, h)
}
