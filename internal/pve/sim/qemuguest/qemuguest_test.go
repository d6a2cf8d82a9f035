package qemuguest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim/guest"
	"drover/internal/testenv"
	"drover/internal/wait"
)

func run(t *testing.T, g guest.Guest, script, stdin string) guest.Status {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	pid, err := g.Exec(ctx, []string{"sh", "-c", script}, []byte(stdin))
	require.NoError(t, err)
	for {
		status, err := g.ExecStatus(ctx, pid)
		require.NoError(t, err)
		if status.Exited {
			return status
		}
		require.NoError(t, wait.Sleep(ctx, 20*time.Millisecond))
	}
}

// awaitBoot allows for a busy machine, where a boot outlasts one call of the agent.
func awaitBoot(t *testing.T, g guest.Guest) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, g.Ping(t.Context())) }, 5*time.Minute, 100*time.Millisecond)
}

func TestLifeOfARealGuest(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep, odd: ", 20))
	newGuest, err := NewFactory(dir, testenv.TinyGuest(t))
	require.NoError(t, err)
	g := newGuest(100)
	t.Cleanup(g.Destroy)
	require.ErrorIs(t, g.Ping(ctx), guest.ErrNoAgent)

	require.NoError(t, g.Start(guest.Spec{Hostname: "node,1", VCPU: 64, MemoryMiB: 1 << 20}))
	early, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, g.Ping(early), guest.ErrNoAgent, "still booting")
	awaitBoot(t, g)
	name, err := g.HostName(ctx)
	require.NoError(t, err)
	assert.Equal(t, "node,1", name)

	assert.Equal(t, guest.Status{Exited: true, ExitCode: 3, Stdout: []byte("in"), Stderr: []byte("lo\n")},
		run(t, g, "cat; ls /sys/class/net >&2; exit 3", "in"))
	assert.Equal(t, 9, run(t, g, "kill -9 $$", "").Signal)
	var refusal guest.Refusal
	_, err = g.Exec(ctx, []string{"/missing"}, nil)
	require.ErrorAs(t, err, &refusal)
	assert.Contains(t, refusal, "No such file")

	content := make([]byte, 300<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	require.NoError(t, g.WriteFile(ctx, "/var/lib/kept", content))
	require.Zero(t, run(t, g, "touch /run/lost && sync", "").ExitCode)

	g.Stop()
	g.Stop()
	require.ErrorIs(t, g.Ping(ctx), guest.ErrNoAgent)
	require.NoError(t, g.Start(guest.Spec{Hostname: "node"}))
	awaitBoot(t, g)
	kept, err := g.ReadFile(ctx, "/var/lib/kept")
	require.NoError(t, err)
	assert.Equal(t, content, kept)
	_, err = g.ReadFile(ctx, "/run/lost")
	require.ErrorAs(t, err, &refusal)

	g.Destroy()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestTetheredProcessDiesWithItsParent(t *testing.T) {
	t.Parallel()
	const role = "QEMUGUEST_TEST_PARENT"
	if os.Getenv(role) != "" {
		child := exec.Command("sleep", "120")
		child.Stdout = os.Stdout
		release, err := startTethered(child)
		require.NoError(t, err)
		defer release()
		fmt.Println("started")
		require.NoError(t, child.Wait())
		return
	}

	out, in, err := os.Pipe()
	require.NoError(t, err)
	defer out.Close()
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), role+"=1"), in
	require.NoError(t, parent.Start())
	in.Close()
	require.NoError(t, out.SetDeadline(time.Now().Add(time.Minute)))
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "started\n", line)

	require.NoError(t, parent.Process.Kill())
	require.ErrorContains(t, parent.Wait(), "killed")
	_, err = io.ReadAll(out)
	require.NoError(t, err, "the child still holds the pipe open")
}

func TestDefaultImage(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	images := filepath.Join(root, "build", "guests")
	require.NoError(t, os.MkdirAll(images, 0o755))
	t.Chdir(images)

	_, err = NewFactory(t.TempDir(), "")
	require.ErrorContains(t, err, "run make guests")

	require.NoError(t, os.WriteFile("tiny.qcow2", nil, 0o644))
	found, err := FindImage("")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(images, "tiny.qcow2"), found)
}
