package agent

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

// The steps share one guest, since a boot is slow.
func TestOperatingAGuest(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "watchdog: {interval_seconds: 1}")
	h.Network("a")
	vm := rig.Make(h, h.VMs(), h.TinyVM("vm", "sn-a", ""))
	h.InGuest(vm.Name, "test -e /run/lease.eth0")

	checkExec(t, h, vm)
	checkFileWrite(t, h, vm)
	checkSerialPort(t, h, vm)
	checkDeletedTapIsPluggedBack(t, h, vm)
	checkPower(t, h, vm)
	checkGuestPowerOff(t, h, vm)
}

func checkExec(t *testing.T, h *rig.Host, vm host.VM) {
	run := func(stdin string, argv ...string) host.ExecResult {
		result, err := h.Exec(h.Context(), vm.Ref(), host.ExecRequest{Argv: argv, Stdin: stdin})
		require.NoError(t, err)
		return result
	}
	require.Equal(t, host.ExecResult{ExitCode: 7, Stdout: "out\n", Stderr: "err\n"}, run("", "sh", "-c", "echo out; echo err >&2; exit 7"))
	require.Equal(t, 128+9, run("", "sh", "-c", "kill -9 $$").ExitCode)
	require.Equal(t, "é\x00\n", run("é\x00\n", "cat").Stdout)
	require.Equal(t, host.ExecResult{}, run("", "cat"), "without stdin, a program reads nothing")
	require.Equal(t, "$HOME; *||", run("", "printf", "%s|", "$HOME; *", "").Stdout)

	_, err := h.Exec(h.Context(), vm.Ref(), host.ExecRequest{Argv: []string{"/no/such/program"}})
	require.Equal(t, host.CodeGuestRefused, host.CodeOf(err))
	require.ErrorContains(t, err, "/no/such/program")

	rig.Eventually(t, "a timeout, once a second is enough to start the program", func() (bool, string) {
		_, err := h.Exec(h.Context(), vm.Ref(), host.ExecRequest{Argv: []string{"sleep", "600"}, TimeoutSeconds: 1})
		return host.StatusOf(err) == http.StatusGatewayTimeout && strings.Contains(err.Error(), "timeout_seconds"), fmt.Sprint(err)
	})
	require.Zero(t, run("", "pidof", "sleep").ExitCode, "a timeout does not kill the program")
}

func checkFileWrite(t *testing.T, h *rig.Host, vm host.VM) {
	binary := make([]byte, 100<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(binary) // never fails
	const path = "/tmp/a b&$(c)"
	for _, file := range []struct {
		mode    string
		content []byte
	}{{"755", binary}, {"400", nil}, {"644", []byte(`{"not": json`)}} {
		require.NoError(t, h.WriteFile(h.Context(), vm.Ref(), path, "0"+file.mode, file.content))
		require.Equal(t, fmt.Sprintf("%s\n%x  -\n", file.mode, sha256.Sum256(file.content)),
			h.InGuest(vm.Name, "stat -c %a '"+path+"'; sha256sum <'"+path+"'"))
	}
	require.ErrorContains(t, h.WriteFile(h.Context(), vm.Ref(), "/tmp", "0600", binary), "it is a directory")
	require.ErrorContains(t, h.WriteFile(h.Context(), vm.Ref(), "/no/such/file", "0600", nil), "/no/such")
	require.ErrorContains(t, h.WriteFile(h.Context(), vm.Ref(), path, "u+x", nil), "mode must be octal")
	require.NotContains(t, h.InGuest(vm.Name, "ls /tmp"), ".tmp")
}

func checkSerialPort(t *testing.T, h *rig.Host, vm host.VM) {
	// The second visit shows that the first gave the port back.
	for visit := range 2 {
		console, err := h.Console(h.Context(), vm.Ref())
		require.NoError(t, err)
		_, err = io.WriteString(console, fmt.Sprintf("echo answer $((%d+40))\n", visit))
		require.NoError(t, err)
		for lines := bufio.NewScanner(console); !strings.Contains(lines.Text(), fmt.Sprint("answer ", visit+40)); {
			require.True(t, lines.Scan(), "the console ended: %v", lines.Err())
		}
		require.NoError(t, console.Close())
	}
	rig.Eventually(t, "the serial log", func() (bool, string) {
		log, err := h.SerialLog(h.Context(), vm.Ref())
		require.NoError(t, err)
		return strings.Contains(string(log), "answer 41"), string(log)
	})
}

func bootID(h *rig.Host, vm host.VM) string {
	return h.InGuest(vm.Name, "cat /proc/sys/kernel/random/boot_id")
}

func checkDeletedTapIsPluggedBack(t *testing.T, h *rig.Host, vm host.VM) {
	boot, tap := bootID(h, vm), vm.Interfaces[0].Tap
	h.ShInVPC("vp-a", "ip link del "+tap)
	h.InGuest(vm.Name, "ping -c1 -W1 10.20.1.1")
	rig.Eventually(t, "the repair to show", func() (bool, string) {
		now, err := h.VMs().Get(h.Context(), vm.Ref())
		require.NoError(t, err)
		return now.LastRepair != nil && strings.Contains(fmt.Sprint(now.LastRepair.Drift), tap), fmt.Sprint(now.Status)
	})
	require.Equal(t, boot, bootID(h, vm))
}

func checkPower(t *testing.T, h *rig.Host, vm host.VM) {
	power := func(action host.PowerAction, want host.State) {
		_, err := h.Power(h.Context(), vm.Ref(), action, false)
		require.NoError(t, err)
		rig.Await(h, h.VMs(), vm.Name, want)
	}
	// Nothing is synced, so only an orderly shutdown keeps these lines.
	h.InGuest(vm.Name, "echo first >/kept")
	power(host.Stop, host.Stopped)
	power(host.Stop, host.Stopped)
	require.Empty(t, h.ChildrenLike("qemu-system"))
	_, err := h.Exec(h.Context(), vm.Ref(), host.ExecRequest{Argv: []string{"true"}})
	require.EqualError(t, err, `vm "vm" is stopped`)
	_, err = h.Console(h.Context(), vm.Ref())
	require.EqualError(t, err, `vm "vm" is stopped`)
	_, err = h.Power(h.Context(), vm.Ref(), host.Reboot, false)
	require.Equal(t, http.StatusConflict, host.StatusOf(err))

	power(host.Start, host.Running)
	boot := bootID(h, vm)
	power(host.Start, host.Running)
	require.Equal(t, boot, bootID(h, vm))
	h.InGuest(vm.Name, "echo second >>/kept")
	power(host.Reboot, host.Running)
	require.NotEqual(t, boot, bootID(h, vm))
	require.Equal(t, "first\nsecond\n", h.InGuest(vm.Name, "cat /kept"))
	require.Contains(t, h.InGuest(vm.Name, "cat /run/lease.eth0"), vm.Interfaces[0].IP)
	require.NotContains(t, h.Log(), "cutting its power")
}

func checkGuestPowerOff(t *testing.T, h *rig.Host, vm host.VM) {
	_, _ = h.Exec(h.Context(), vm.Ref(), host.ExecRequest{Argv: []string{"poweroff", "-f"}}) // the guest cannot answer
	rig.Await(h, h.VMs(), vm.Name, host.Stopped)
	h.Start()
	awaitPatrols(t, h, 1)
	now, err := h.VMs().Get(h.Context(), vm.Ref())
	require.NoError(t, err)
	require.Equal(t, host.Stopped, now.State)
	require.Empty(t, h.ChildrenLike("qemu-system"))
	log, err := h.SerialLog(h.Context(), vm.Ref())
	require.NoError(t, err)
	require.Contains(t, string(log), "answer 41", "the log spans boots")
}

func TestRestartKeepsTheLastWordsOfQEMU(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "qemu-system-x86_64")
	h := rig.StartHost(t, "")
	h.Network("a")
	vm := rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	require.NoError(t, syscall.Kill(h.ChildrenLike("qemu-system")[0], syscall.SIGTERM))
	h.AwaitLog(`msg="watchdog: repaired" kind=vm`)
	require.Contains(t, h.Sh("cat "+h.Path("data/vms", vm.ID, "qemu.previous.log")), "terminating on signal 15")
}
