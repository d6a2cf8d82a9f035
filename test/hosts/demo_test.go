package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

// startDemo also returns a check that no process and no file of the demo is left.
func startDemo(t *testing.T) (demo *rig.Process, requireNothingLeft func()) {
	testenv.Root(t)
	testenv.TinyGuest(t)
	testenv.Binary(t, "drover-agent")
	scratch := t.TempDir()
	cmd := exec.Command(testenv.Binary(t, "drover"), "demo")
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
	demo = rig.Start(t, cmd)
	demo.AwaitLog(`msg=done kind=vm .* to=running`)
	// Only the demo's processes have a mount in the scratch directory.
	inside := func() (found []string) {
		tables, _ := filepath.Glob("/proc/[0-9]*/mountinfo") // the pattern is valid
		for _, table := range tables {
			if mounts, _ := os.ReadFile(table); strings.Contains(string(mounts), scratch) {
				found = append(found, table)
			}
		}
		return found
	}
	require.NotEmpty(t, inside())
	return demo, func() {
		rig.Eventually(t, "the demo's processes to end", func() (bool, string) { return inside() == nil, fmt.Sprint(inside()) })
		files, err := filepath.Glob(scratch + "/*/*")
		require.NoError(t, err)
		require.Empty(t, files)
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo, requireNothingLeft := startDemo(t)
	require.Zero(t, demo.Wait())
	_, configured, _ := strings.Cut(demo.Log(), "CONFIGURING -> CONFIGURED")
	require.Contains(t, configured, "\n    hello from a bootstrapped guest\n")
	require.Contains(t, configured, "DELETING -> SPECULATIVE")
	requireNothingLeft()
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		demo, requireNothingLeft := startDemo(t)
		demo.Signal(signal)
		require.NotZero(t, demo.Wait())
		requireNothingLeft()
	}
}
