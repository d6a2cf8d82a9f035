package qemuguest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"drover/internal/host/qga"
	"drover/internal/pve/sim/guest"
)

// maxFileRead is what Proxmox reads of a file at most.
const maxFileRead = 16 << 20

type vm struct {
	dir, image string

	mu      sync.Mutex
	hasDisk bool
	qemu    *process // nil while stopped
}

func (v *vm) Start(spec guest.Spec) (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.qemu != nil && v.qemu.running() {
		return nil
	}
	if !v.hasDisk {
		if err := v.createDisk(); err != nil {
			return fmt.Errorf("creating the guest's disk: %w", err)
		}
		v.hasDisk = true
	}
	if v.qemu, err = startQEMU(v.dir, spec.Hostname); err != nil {
		return fmt.Errorf("starting QEMU: %w", err)
	}
	return nil
}

// createDisk replaces any disk that a killed simulator left under the same VMID.
func (v *vm) createDisk() error {
	if err := os.MkdirAll(v.dir, 0o700); err != nil {
		return err
	}
	cmd := exec.Command(qemuImg, "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", v.image, diskFile)
	cmd.Dir = v.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (v *vm) Stop() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stop()
}

func (v *vm) Destroy() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stop()
	if v.hasDisk {
		_ = os.RemoveAll(v.dir) // what stays is replaced when the VMID is next used
		v.hasDisk = false
	}
}

func (v *vm) stop() {
	if v.qemu != nil {
		v.qemu.kill()
		v.qemu = nil
	}
}

func (v *vm) Ping(ctx context.Context) error {
	return v.ask(func(agent *qga.Client) error { return agent.Ping(ctx) })
}

func (v *vm) HostName(ctx context.Context) (name string, err error) {
	err = v.ask(func(agent *qga.Client) error {
		name, err = agent.HostName(ctx)
		return err
	})
	return name, err
}

func (v *vm) Exec(ctx context.Context, argv []string, stdin []byte) (pid int, err error) {
	err = v.ask(func(agent *qga.Client) error {
		pid, err = agent.Exec(ctx, argv, stdin)
		return err
	})
	return pid, err
}

func (v *vm) ExecStatus(ctx context.Context, pid int) (status guest.Status, err error) {
	err = v.ask(func(agent *qga.Client) error {
		s, err := agent.ExecStatus(ctx, pid)
		status = guest.Status{Exited: s.Exited, ExitCode: s.ExitCode, Signal: s.Signal, Stdout: s.Stdout, Stderr: s.Stderr}
		return err
	})
	return status, err
}

func (v *vm) WriteFile(ctx context.Context, path string, content []byte) error {
	return v.ask(func(agent *qga.Client) error { return agent.WriteFile(ctx, path, content) })
}

func (v *vm) ReadFile(ctx context.Context, path string) (content []byte, err error) {
	err = v.ask(func(agent *qga.Client) error {
		content, err = agent.ReadFile(ctx, path, maxFileRead)
		return err
	})
	return content, err
}

// ask runs a command of the agent, and reduces its errors to the two that a guest may return.
func (v *vm) ask(command func(*qga.Client) error) error {
	v.mu.Lock()
	qemu := v.qemu
	v.mu.Unlock()
	if qemu == nil {
		return guest.ErrNoAgent
	}
	err := command(qemu.agent)
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, qga.ErrUnreachable) && !errors.Is(err, qga.ErrNoReply):
		return guest.Refusal(err.Error())
	case !qemu.running():
		return fmt.Errorf("%w: QEMU has ended: %s", guest.ErrNoAgent, qemu.epitaph)
	default:
		return guest.ErrNoAgent
	}
}
