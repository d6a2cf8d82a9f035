// Package cli tests the client commands of the built `drover` against a real provider and a real agent.
package cli

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// shell is where a user types commands.
type shell struct {
	t         *testing.T
	variables []string
	namespace *os.File
	stdin     string
}

type output struct{ stdout, stderr string }

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), testenv.Binary(s.t, "drover"), args...)
	// The race detector would otherwise add a second to each command.
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), s.variables...)
	return cmd
}

func (s shell) with(variables ...string) shell {
	s.variables = slices.Concat(s.variables, variables)
	return s
}

func (s shell) start(cmd *exec.Cmd) {
	start := cmd.Start
	if s.namespace != nil {
		start = func() error { return netns.Do(s.namespace, cmd.Start) }
	}
	require.NoError(s.t, start())
}

// run requires an exit code of a command: the words of line, and then more.
func (s shell) run(code int, line string, more ...string) output {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.command(append(strings.Fields(line), more...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(s.stdin), &stdout, &stderr
	s.start(cmd)
	_ = cmd.Wait() // judged by its code
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%s\n%s%s", line, &stdout, &stderr)
	return output{stdout.String(), stderr.String()}
}
