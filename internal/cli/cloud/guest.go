package cloud

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/remote"
	"drover/internal/cli/ui"
)

func execCommand(s *session, k *vmKind) *cobra.Command {
	var (
		withInput bool
		timeout   time.Duration
		result    host.ExecResult
	)
	run := s.connected(func(cmd *cobra.Command, args []string) error {
		vm, err := k.find(s, cmd, args[0])
		if err != nil {
			return err
		}
		request := host.ExecRequest{Argv: args[1:], TimeoutSeconds: int(math.Ceil(timeout.Seconds()))}
		if withInput {
			input, err := ui.ReadFile(cmd, "-", maxInputBytes)
			if err != nil {
				return err
			}
			if request.Stdin = string(input); !utf8.Valid(input) {
				return cli.Errorf(cli.Usage, "standard input is not UTF-8 and would be altered; send it through base64")
			}
		}
		s.client.HTTP.Timeout = timeout + remote.CallTimeout
		result, err = s.client.Exec(cmd.Context(), vm.Ref(), request)
		return err
	})
	cmd := &cobra.Command{
		Use: "exec NAME -- PROGRAM [ARGUMENT...]", Short: "Run a program in a guest as root, and exit with its code",
		Long:    "Run a program in a guest as root, through qemu-guest-agent and with no shell. Its output comes when it has ended.\nThe exit code is the program's, or 255 if there is no result.",
		Example: "  drover vm exec web -- uname -a\n  drover vm exec -i web -- sh < setup.sh",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 { // or the program's flags could be taken for ours
				return errors.New("give the VM's name, then --, then the program")
			}
			return nil
		},
		ValidArgsFunction: k.names(s),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout <= 0 {
				return cli.Errorf(cli.Usage, "--timeout must be positive")
			}
			err := run(cmd, args)
			if err == nil {
				err = printResult(cmd, s.format, result)
			}
			switch {
			case err != nil:
				return cli.Errorf(cli.NoResult, "%w", err)
			case result.ExitCode < 0 || result.ExitCode > int(cli.NoResult): // it could wrap round to success
				return cli.Errorf(cli.NoResult, "the program exited with %d", result.ExitCode)
			case result.ExitCode != 0:
				return cli.Errorf(cli.Code(result.ExitCode), "")
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&withInput, "stdin", "i", false, "read standard input to its end, and pass it on")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait; the program is not killed")
	return cmd
}

func printResult(cmd *cobra.Command, format ui.Format, result host.ExecResult) error {
	if format.JSON {
		return ui.JSON(cmd, result)
	}
	if result.Truncated {
		result.Stderr += "drover: the output was too long, and some is missing\n"
	}
	if err := ui.Relay(cmd.OutOrStdout(), result.Stdout); err != nil {
		return err
	}
	return ui.Relay(cmd.ErrOrStderr(), result.Stderr)
}

// detachKey is Ctrl-].
const detachKey = 0x1d

func consoleCommand(s *session, k *vmKind) *cobra.Command {
	return &cobra.Command{
		Use: "console NAME", Short: "Attach to a VM's serial port; Ctrl-] detaches", Example: k.exampleOf("console"),
		Args: cobra.ExactArgs(1), ValidArgsFunction: k.names(s),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			vm, err := k.find(s, cmd, args[0])
			if err != nil {
				return err
			}
			ctx, detach := context.WithCancel(cmd.Context())
			defer detach()
			port, err := s.client.Console(ctx, vm.Ref())
			if err != nil {
				return err
			}
			defer port.Close()
			cmd.PrintErrf("Attached to %s. Ctrl-] detaches.\n", cli.Printable(vm.Name))
			err = converse(cmd, port, detach)
			cmd.PrintErrln() // the guest's prompt has no line break
			switch {
			case ctx.Err() != nil:
				cmd.PrintErrln("Detached.")
			case err != nil:
				return cli.Errorf(cli.Unreachable, "the console was cut off: %w", err)
			default:
				cmd.PrintErrln("The console was closed: the VM has stopped or restarted, or the agent has.")
			}
			return nil
		}),
	}
}

// converse gives the guest the terminal until the port is closed.
func converse(cmd *cobra.Command, port io.ReadWriter, detach func()) error {
	if fd, ok := ui.Terminal(cmd.InOrStdin()); ok {
		before, err := term.MakeRaw(fd)
		if err != nil {
			return fmt.Errorf("take over the terminal: %w", err)
		}
		defer term.Restore(fd, before) //nolint:errcheck // nothing more can be done for it
	}
	go sendKeys(port, cmd.InOrStdin(), detach)
	_, err := io.Copy(cmd.OutOrStdout(), port)
	return err
}

// sendKeys does not detach at the end of its input, so that the guest's answer to piped text still shows.
func sendKeys(port io.Writer, keyboard io.Reader, detach func()) {
	buffer := make([]byte, 4096)
	for {
		n, readErr := keyboard.Read(buffer)
		keys, _, leaving := bytes.Cut(buffer[:n], []byte{detachKey})
		_, writeErr := port.Write(keys)
		if leaving {
			detach()
		}
		if leaving || readErr != nil || writeErr != nil {
			return
		}
	}
}
