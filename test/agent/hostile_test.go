package agent

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/test/rig"
)

// siege is a host with a guest that misbehaves, and one that must not notice.
type siege struct {
	*rig.Host
	t       *testing.T
	hostile host.VM
}

// The steps share their guests, since a boot is slow.
func TestAHostileGuestHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "dispatcher: {timeout_seconds: 3600}\nwatchdog: {interval_seconds: 1}")
	h.Network("a")
	s := siege{h, t, rig.Make(h, h.VMs(), h.TinyVM("hostile", "sn-a", ""))}
	rig.Make(h, h.VMs(), h.TinyVM("bystander", "sn-a", ""))
	h.InGuest("hostile", "cat >/tmp/impostor <<'EOF'\n"+impostor+"EOF")
	h.InGuest("bystander", "true")

	s.endlessOutput()
	s.silence()
	s.hugeReply()
	s.junk()
	s.endlessSerialOutput()

	_, err := h.DestroyVM(h.Context(), s.hostile.Ref())
	require.NoError(t, err)
	rig.Await(h, h.VMs(), "hostile", host.Deleted)
	require.NotContains(t, h.Log(), "inconsistency")
	require.Less(t, len(h.Log()), 256<<10, "the guest filled the agent's log")
	// All that the agent has ever taken from the kernel, without the race detector's share.
	require.Less(t, metric(t, h, "go_memstats_sys_bytes")/(1<<20), 128.0)
}

// impostor stands in for the guest agent. Every program's output is 18 MiB of NULs on each stream, more than the real one keeps.
const impostor = `dd if=/dev/zero bs=768k count=1 2>/dev/null | base64 -w0 >/tmp/nuls
nuls() { for i in $(seq 24); do cat /tmp/nuls; done; }
while :; do
	read -r line || continue
	case $line in
	*guest-sync*) id=${line##*:}; printf '\377{"return":%s}\n' "${id%??}" ;;
	*guest-exec-status*) printf '{"return":{"exited":true,"out-data":"'; nuls; printf '","err-data":"'; nuls; echo '"}}' ;;
	*) echo '{"return":{"pid":1}}' ;;
	esac
done
`

func (s siege) exec(seconds int, script string) (host.ExecResult, error) {
	return s.Exec(s.Context(), s.hostile.Ref(), host.ExecRequest{Argv: []string{"sh", "-c", script}, TimeoutSeconds: seconds})
}

// requireOthersServed tries each thing once.
func (s siege) requireOthersServed() {
	s.t.Helper()
	result, err := s.Exec(s.Context(), host.Ref{Name: "bystander"}, host.ExecRequest{Argv: []string{"echo", "here"}})
	require.NoError(s.t, err)
	require.Equal(s.t, "here\n", result.Stdout)
	rig.Make(s.Host, s.VPCs(), host.VPCRequest{Name: "vp-new", CIDR: "10.30.0.0/16"})
	rig.Unmake(s.Host, s.VPCs(), "vp-new")
	awaitPatrols(s.t, s.Host, 1)
}

// typeIn goes by the serial console, which works without the guest agent, and waits for the command to end.
func (s siege) typeIn(command string) {
	console, err := s.Console(s.Context(), s.hostile.Ref())
	require.NoError(s.t, err)
	defer console.Close()
	_, err = fmt.Fprintf(console, "%s\necho $((6*7))@\n", command)
	require.NoError(s.t, err)
	for in, seen := bufio.NewReader(console), ""; !strings.HasSuffix(seen, "42@"); {
		seen, err = in.ReadString('@')
		require.NoError(s.t, err)
	}
}

// takeChannel gives the guest agent's port to another program.
func (s siege) takeChannel(program string) {
	s.typeIn("kill $holder; killall -9 qemu-ga; port=$(echo /dev/vport*p1); until (: <>$port); do sleep 0.1; done")
	s.typeIn(program + " <>$port >&0 & holder=$!")
}

// requireUnreachable has calls pile up on the hostile guest, and each end by its own timeout.
func (s siege) requireUnreachable() {
	s.t.Helper()
	var calls sync.WaitGroup
	defer calls.Wait()
	for range 20 {
		calls.Go(func() {
			_, err := s.exec(3, "true")
			assert.Equal(s.t, http.StatusServiceUnavailable, host.StatusOf(err), err)
		})
	}
	s.requireOthersServed()
}

func (s siege) endlessOutput() {
	rig.Eventually(s.t, "a timeout, once a second is enough to start the program", func() (bool, string) {
		_, err := s.exec(1, "cat /dev/zero")
		return host.StatusOf(err) == http.StatusGatewayTimeout, fmt.Sprint(err)
	})
	s.requireOthersServed()
}

func (s siege) silence() {
	s.typeIn("printf '#!/bin/sh\\nsleep 9999\\n' >/sbin/guest-agent; killall -STOP qemu-ga")
	s.requireUnreachable()
}

func (s siege) hugeReply() {
	s.takeChannel("sh /tmp/impostor")
	result, err := s.exec(120, "true")
	require.NoError(s.t, err)
	require.Equal(s.t, []any{true, 1 << 20, 1 << 20}, []any{result.Truncated, len(result.Stdout), len(result.Stderr)})
}

func (s siege) junk() {
	s.takeChannel("cat /dev/urandom")
	s.requireUnreachable()
}

// The guest prints while it ignores a stop. Emulation is too slow to print megabytes, so the test adds those.
func (s siege) endlessSerialOutput() {
	s.typeIn("kill $holder; echo : >/sbin/shutdown; (sleep 1; yes endless) &")
	_, err := s.Power(s.Context(), s.hostile.Ref(), host.Stop, false)
	require.NoError(s.t, err)
	path := s.Path("data/vms", s.hostile.ID, "serial.log")
	s.Sh("head -c 8M /dev/zero >>" + path)
	s.requireOthersServed()
	rig.Eventually(s.t, "the serial log to be trimmed", func() (bool, string) {
		var stat syscall.Stat_t
		require.NoError(s.t, syscall.Stat(path, &stat))
		log, err := s.SerialLog(s.Context(), s.hostile.Ref())
		require.NoError(s.t, err)
		require.LessOrEqual(s.t, len(log), 1<<20)
		return stat.Blocks*512 < 2<<20 && strings.Contains(string(log), "endless\r\nendless"), fmt.Sprint(stat.Blocks, " blocks")
	})
	vm, err := s.VMs().Get(s.Context(), s.hostile.Ref())
	require.NoError(s.t, err)
	require.Equal(s.t, host.Stopping, vm.State)
}
