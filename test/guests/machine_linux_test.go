// Package guests checks that the guest images do what other tests rely on.
package guests

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/host/qga"
	"drover/internal/wait"
)

// patience allows for Debian under emulation on a busy machine.
const patience = 8 * time.Minute

// machine is a running QEMU with an agent, a monitor and a serial console.
type machine struct {
	t     *testing.T
	dir   string
	agent *qga.Client
	ended <-chan struct{}
}

// boot runs launcher followed by QEMU, in a directory of its own, with image as the drive "disk".
// It returns once the agent answers.
func boot(t *testing.T, launcher []string, image, options string) *machine {
	dir, err := os.MkdirTemp("", "guest") // shorter than t.TempDir, for the sockets' sake
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Symlink(image, filepath.Join(dir, "disk")))
	m := &machine{t: t, dir: dir}
	m.agent = qga.New(func(context.Context) (net.Conn, error) { return net.Dial("unix", filepath.Join(dir, "agent")) })
	t.Cleanup(m.agent.Close)
	t.Cleanup(func() {
		if t.Failed() {
			console, _ := os.ReadFile(filepath.Join(dir, "console.log"))
			t.Logf("end of the console:\n%s", console[max(0, len(console)-8<<10):])
		}
	})
	_, m.ended = start(t, dir, slices.Concat(launcher, strings.Fields(`qemu-system-x86_64
		-accel tcg -nodefaults -no-user-config -display none -nic none
		-drive id=disk,if=none,format=qcow2,snapshot=on,file=disk -qmp unix:monitor,server=on,wait=off
		-chardev socket,id=console,path=console,server=on,wait=off,logfile=console.log -serial chardev:console
		-chardev socket,id=agent,path=agent,server=on,wait=off
		-device virtio-serial-pci -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0 `+options)))
	m.eventually("the agent answers", func() bool { return m.agent.Ping(t.Context()) == nil })
	return m
}

// start runs a program until the test ends.
func start(t *testing.T, dir string, argv []string) (pid int, ended <-chan struct{}) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait() // being killed is the usual end
		close(done)
	}()
	t.Cleanup(func() { <-done })
	return cmd.Process.Pid, done
}

func (m *machine) eventually(what string, holds func() bool) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	for !holds() {
		require.False(m.t, m.isOff() && !holds(), "QEMU ended while waiting until %s", what)
		require.NoError(m.t, wait.Sleep(ctx, 100*time.Millisecond), "waiting until %s", what)
	}
}

func (m *machine) isOff() bool {
	select {
	case <-m.ended:
		return true
	default:
		return false
	}
}

// sh runs a script that must succeed, and returns its output.
func (m *machine) sh(script string) string {
	m.t.Helper()
	pid, err := m.agent.Exec(m.t.Context(), []string{"sh", "-ec", script}, nil)
	require.NoError(m.t, err)
	var status qga.Status
	m.eventually(script+" ends", func() bool {
		status, err = m.agent.ExecStatus(m.t.Context(), pid)
		require.NoError(m.t, err)
		return status.Exited
	})
	require.Zero(m.t, status.ExitCode+status.Signal, "%s: %s%s", script, status.Stdout, status.Stderr)
	return strings.TrimSpace(string(status.Stdout))
}

func (m *machine) awaitFile(path string) {
	m.t.Helper()
	m.sh("until [ -e " + path + " ]; do sleep 0.5; done")
}

func (m *machine) dial(socket string) net.Conn {
	conn, err := net.Dial("unix", filepath.Join(m.dir, socket))
	require.NoError(m.t, err)
	require.NoError(m.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (m *machine) qmp(command, arguments string) {
	conn := m.dial("monitor")
	defer conn.Close()
	fmt.Fprintf(conn, `{"execute": "qmp_capabilities"} {"execute": %q, "arguments": %s, "id": 1}`, command, arguments)
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			ID    int
			Error json.RawMessage
		}
		require.NoError(m.t, replies.Decode(&reply))
		require.Empty(m.t, string(reply.Error))
		if reply.ID == 1 {
			return
		}
	}
}
