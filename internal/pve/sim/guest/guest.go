// Package guest says what the simulator needs from whatever runs inside its VMs.
package guest

import (
	"context"
	"errors"
)

// Spec describes a VM as it is powered on.
type Spec struct {
	Hostname  string
	VCPU      int
	MemoryMiB int
}

// Guest is the inside of one VM, from its first start until it is destroyed. Its methods may be called concurrently.
type Guest interface {
	// Start powers the guest on. It does not wait for the boot.
	Start(spec Spec) error
	// Stop pulls the plug: processes and /run are lost, and the next Start is a new boot. It is safe to repeat.
	Stop()
	// Destroy stops the guest and removes whatever it kept on the host.
	Destroy()

	// The rest are commands of qemu-guest-agent. They return ErrNoAgent or a Refusal.

	Ping(ctx context.Context) error
	HostName(ctx context.Context) (string, error)
	Exec(ctx context.Context, argv []string, stdin []byte) (pid int, err error)
	// ExecStatus forgets a process once it has reported its end.
	ExecStatus(ctx context.Context, pid int) (Status, error)
	WriteFile(ctx context.Context, path string, content []byte) error
	ReadFile(ctx context.Context, path string) ([]byte, error)
}

// Status is the state of a process. Signal is not zero if one killed it.
type Status struct {
	Exited           bool
	ExitCode, Signal int
	Stdout, Stderr   []byte
}

// ErrNoAgent means that nothing answers on the agent's channel.
var ErrNoAgent = errors.New("the guest agent does not answer")

// Refusal is an error that the guest agent itself reported, in its words.
type Refusal string

func (r Refusal) Error() string { return string(r) }
