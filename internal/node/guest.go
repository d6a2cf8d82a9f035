// Package node turns a running guest into a Kubernetes node and back, using nothing but commands run inside it.
package node

import (
	"context"
	"errors"
	"fmt"
)

// MaxStdin is the most that a Guest is asked to pass to one command. It fits a 64 KiB request.
const MaxStdin = 48 << 10

// Guest runs commands in one VM. Its String names the VM in messages, as in "pve1/104".
type Guest interface {
	// Exec makes one attempt to run argv as root, with no shell and no environment, and waits for it to end.
	// Arguments, input and output are ASCII, which is all that every transport keeps intact.
	// After an error the command may have run, may be running, or may never run.
	Exec(ctx context.Context, argv []string, stdin string) (Result, error)
	String() string
}

// Result is how a command ended. One killed by a signal has the exit code 128 plus the signal's number.
type Result struct {
	ExitCode       int
	Stdout, Stderr string
}

// ErrUnusable is wrapped by errors of Exec that trying again cannot cure: the VM is gone or not ours,
// or commands are forbidden. All other errors are retried.
var ErrUnusable = errors.New("cannot run commands in the guest")

// WaitForCommands returns once the guest has run a command. An agent that answers a ping may still refuse those.
func (Config) WaitForCommands(ctx context.Context, guest Guest) error {
	probe := script{name: "drover-probe", text: "exit 0"}
	if _, err := probe.output(ctx, guest, ""); err != nil {
		return fmt.Errorf("wait for guest agent on %s: %w", guest, err)
	}
	return nil
}
