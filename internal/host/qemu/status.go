//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"drover/internal/host/process"
	"drover/internal/host/unixsock"
)

// Status is what a VM is doing.
type Status string

const (
	// Off means that there is no QEMU: it was never started, was stopped, or died.
	Off Status = "off"
	// Running means that the guest's processors run.
	Running Status = "running"
	// PoweredDown means that the guest shut itself down. QEMU keeps its memory until Shutdown, Kill or Start.
	PoweredDown Status = "powered down"
	// Paused means that QEMU stopped the guest: for a full disk, say, or at an operator's request.
	Paused Status = "paused"
)

const (
	replyTimeout = 10 * time.Second
	// exitGrace is how long a QEMU that has dropped its monitor gets to turn out to be exiting.
	exitGrace = 2 * time.Second
)

// ErrNotResponding means that QEMU lives but its monitor does not answer.
var ErrNotResponding = errors.New("qemu not responding")

// Status asks QEMU. With an error, the status is unknown and empty.
func (vm *VM) Status(ctx context.Context) (Status, error) {
	status, err := vm.query(ctx)
	if err != nil || status == Off {
		return status, err
	}
	if err := unixsock.Check(vm.QMPPath()); err != nil {
		p, findErr := vm.process()
		if findErr != nil {
			return settle("", findErr)
		}
		return settle("", vm.explain(ctx, p, err))
	}
	return status, nil
}

// query is Status without regard to the operators' socket.
func (vm *VM) query(ctx context.Context) (status Status, err error) {
	err = vm.withControl(ctx, func(q *qmp) (err error) {
		status, err = q.status()
		return err
	})
	return settle(status, err)
}

// Wait returns once the VM is not Running. It does not notice a QEMU that hangs; Status does.
func (vm *VM) Wait(ctx context.Context) (status Status, err error) {
	p, err := vm.process()
	if err != nil {
		return settle("", err)
	}
	err = vm.talk(ctx, p, vm.events, vm.eventsPath(), replyTimeout, func(q *qmp) (err error) {
		for {
			if status, err = q.status(); err != nil || status != Running {
				return err
			}
			if err := q.awaitEvent("STOP"); err != nil {
				return err
			}
		}
	})
	return settle(status, err)
}

// Resume lets a Paused guest go on. One whose disk is still full pauses again.
func (vm *VM) Resume(ctx context.Context) error {
	return vm.run(ctx, "cont", nil)
}

func (q *qmp) status() (Status, error) {
	var reply struct {
		Status string `json:"status"`
	}
	if err := q.call("query-status", nil, &reply); err != nil {
		return "", err
	}
	switch reply.Status {
	case "running":
		return Running, nil
	case "shutdown":
		// A QEMU that got SIGTERM can say so too, but takes no further command.
		return PoweredDown, q.call("query-status", nil, nil)
	}
	return Paused, nil
}

func settle(status Status, err error) (Status, error) {
	if errors.Is(err, ErrOff) {
		return Off, nil
	} else if err != nil {
		return "", err
	}
	return status, nil
}

func (vm *VM) run(ctx context.Context, command string, args arguments) error {
	return vm.withControl(ctx, func(q *qmp) error { return q.call(command, args, nil) })
}

func (vm *VM) withControl(ctx context.Context, talk func(*qmp) error) error {
	p, err := vm.process()
	if err != nil {
		return err
	}
	return vm.talk(ctx, p, vm.control, vm.controlPath(), replyTimeout, talk)
}

func (vm *VM) talk(ctx context.Context, p *process.Process, monitor turn, path string, timeout time.Duration, talk func(*qmp) error) error {
	err := monitor.do(ctx, func() error { return withQMP(ctx, path, timeout, talk) })
	if _, refused := errors.AsType[*refusal](err); err == nil || refused {
		return err
	}
	return vm.explain(ctx, p, err)
}

// explain tells a QEMU that has ended from one whose monitor failed.
// It names the socket that operators know, whichever one we tried.
func (vm *VM) explain(ctx context.Context, p *process.Process, cause error) error {
	grace, cancel := context.WithTimeout(ctx, exitGrace)
	defer cancel()
	switch {
	case p.Wait(grace) == nil:
		return ErrOff
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case errors.Is(cause, net.ErrClosed): // by the caller's deadline
		cause = ctx.Err()
	}
	return fmt.Errorf("%w on %s: %w", ErrNotResponding, vm.QMPPath(), cause)
}
