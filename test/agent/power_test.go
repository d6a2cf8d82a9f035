package agent

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

func TestStopDuringARebootNeverShowsAsStarting(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "dispatcher: {timeout_seconds: 2}")
	h.Network("a")
	vm := rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	_, err := h.Power(h.Context(), vm.Ref(), host.Reboot, false)
	require.NoError(t, err)
	_, err = h.Power(h.Context(), vm.Ref(), host.Stop, false)
	require.NoError(t, err)
	require.Equal(t, "stopping", h.AwaitLog(`kind=vm name=vm from=(\w+) to=stopped`)[1])
}

func TestStartBootsAVMWhoseGuestPoweredOffWhileInError(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "socat")
	h := rig.StartHost(t, "watchdog: {repair: false}")
	h.Network("a")
	vm := rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	monitor := func(commands string) string {
		return h.Sh("printf '" + commands + "\\n' | socat - UNIX-CONNECT:" + h.Path("run/vms/monitor/vm.sock"))
	}
	first := h.ChildrenLike("qemu-system")
	monitor("stop")
	rig.Await(h, h.VMs(), "vm", host.Failed)
	monitor("cont")
	rig.Eventually(t, "a write to the ACPI port to power the guest off", func() (bool, string) {
		status := monitor(`o/h 0x604 0x2000\ninfo status`)
		return strings.Contains(status, "(shutdown)"), status
	})

	power(t, h, vm.Name, host.Start, host.Running)
	require.NotEqual(t, first, h.ChildrenLike("qemu-system"))
	require.Contains(t, monitor("info status"), "status: running")
}
