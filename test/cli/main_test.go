// Package cli tests the client commands of the built `drover` against a real provider and a real agent.
package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
	"drover/internal/testenv"
	"drover/test/rig"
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
	s.variables = append(variables, s.variables...)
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

// atTerminal is like run on a pseudo-terminal, and types each answer once the prompt before it has shown.
func (s shell) atTerminal(code int, line string, promptsAndAnswers ...string) string {
	s.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(s.t, err)
	defer keyboard.Close()
	require.NoError(s.t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(s.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(s.t, err)
	screen, err := os.CreateTemp(s.t.TempDir(), "screen")
	require.NoError(s.t, err)
	defer screen.Close()
	shown := func() string {
		content, _ := os.ReadFile(screen.Name())
		return string(content)
	}

	cmd := s.command(strings.Fields(line)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	s.start(cmd)
	require.NoError(s.t, terminal.Close())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(screen, keyboard) // fails when the command has ended
	}()
	for i := 0; i < len(promptsAndAnswers); i += 2 {
		rig.Eventually(s.t, promptsAndAnswers[i], func() (bool, string) { return strings.Contains(shown(), promptsAndAnswers[i]), shown() })
		_, err := keyboard.WriteString(promptsAndAnswers[i+1])
		require.NoError(s.t, err)
	}
	_ = cmd.Wait() // judged by its code
	<-ended
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%s\n%s", line, shown())
	return shown()
}
