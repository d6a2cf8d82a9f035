package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/test/rig"
)

// terminal is a command that runs on a pseudo-terminal.
type terminal struct {
	t                *testing.T
	cmd              *exec.Cmd
	keyboard, screen *os.File
	closed           chan struct{}
}

func (s shell) background(line string) terminal {
	s.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(s.t, err)
	require.NoError(s.t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(s.t, err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(s.t, err)
	defer device.Close()
	screen, err := os.CreateTemp(s.t.TempDir(), "screen")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { keyboard.Close(); screen.Close() })

	term := terminal{s.t, s.command(strings.Fields(line)...), keyboard, screen, make(chan struct{})}
	term.cmd.Stdin, term.cmd.Stdout, term.cmd.Stderr = device, device, device
	term.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true} // so that Ctrl-C is a signal
	s.start(term.cmd)
	go func() {
		defer close(term.closed)
		_, _ = io.Copy(screen, keyboard) // fails when the command has ended
	}()
	return term
}

func (term terminal) shown() string {
	content, _ := os.ReadFile(term.screen.Name())
	return string(content)
}

func (term terminal) await(text string) {
	term.t.Helper()
	rig.Eventually(term.t, text, func() (bool, string) { return strings.Contains(term.shown(), text), term.shown() })
}

// end requires an exit code, and returns all that was shown.
func (term terminal) end(code int) string {
	term.t.Helper()
	_ = term.cmd.Wait() // judged by its code
	<-term.closed
	require.Equal(term.t, code, term.cmd.ProcessState.ExitCode(), "%s\n%s", term.cmd.Args, term.shown())
	return term.shown()
}

// atTerminal is like run on a pseudo-terminal, and types each answer once the prompt before it has shown.
func (s shell) atTerminal(code int, line string, promptsAndAnswers ...string) string {
	s.t.Helper()
	term := s.background(line)
	for i := 0; i < len(promptsAndAnswers); i += 2 {
		term.await(promptsAndAnswers[i])
		_, err := term.keyboard.WriteString(promptsAndAnswers[i+1])
		require.NoError(s.t, err)
	}
	return term.end(code)
}
