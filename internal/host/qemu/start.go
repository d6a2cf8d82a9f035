//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"drover/internal/host/process"
)

const (
	startTimeout = 2 * time.Minute
	quotedOutput = 2 << 10
)

// Start returns once QEMU runs the guest. A QEMU that lives already is adopted as it is, paused
// or not, unless its guest has powered down: that one is replaced.
func (vm *VM) Start(ctx context.Context, spec Spec) error {
	if err := vm.checkNames(); err != nil {
		return err
	}
	return vm.starting.do(ctx, func() error {
		status, err := vm.Status(ctx)
		if err != nil || status == Running || status == Paused {
			return err
		}
		if status == PoweredDown {
			if err := vm.quit(ctx); err != nil {
				return err
			}
		}
		p, err := vm.launch(spec)
		if err != nil {
			return errors.Join(err, vm.removeSockets())
		}
		// QEMU answers its first command once the machine is built and running.
		err = vm.talk(ctx, p, vm.control, vm.controlPath(), startTimeout, func(*qmp) error { return nil })
		if errors.Is(err, ErrOff) {
			return errors.Join(fmt.Errorf("qemu failed to start: %s", vm.lastWords()), vm.removeSockets())
		}
		return err
	})
}

func (vm *VM) launch(spec Spec) (*process.Process, error) {
	if err := errors.Join(spec.validate(), vm.host.Usable(false)); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(vm.Dir(), 0o700), vm.setOutputAside(), vm.compactSerialLog()); err != nil {
		return nil, err
	}
	c := vm.command(spec)
	defer c.close()
	if c.err != nil {
		return nil, c.err
	}
	// Before version 9, QEMU takes /dev/kvm only by name.
	devices := []string{"/dev/urandom"}
	if vm.host.accel == accelKVM {
		devices = append(devices, kvmDevice)
	}
	return process.Start(vm.pidPath(), vm.outputPath(), process.Spec{
		Path: program, Args: c.args, Files: c.files,
		Namespace: spec.Namespace, UID: process.UID("qemu " + vm.id), Devices: devices,
	})
}

// setOutputAside keeps the last QEMU's output, or a restart would erase the cause of a crash.
func (vm *VM) setOutputAside() error {
	if err := os.Rename(vm.outputPath(), vm.statePath("qemu.previous.log")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// lastWords returns the end of QEMU's output, on one line.
func (vm *VM) lastWords() string {
	output, err := readTail(vm.outputPath(), quotedOutput)
	if err != nil {
		return err.Error()
	}
	if len(output) == 0 {
		return "it ended without a message; it may have been killed for lack of memory"
	}
	return strings.ReplaceAll(strings.TrimSpace(string(output)), "\n", "; ")
}
