//go:build linux

package qemu

import (
	"context"
	"errors"
	"sync"
	"time"

	"drover/internal/host/process"
	"drover/internal/host/qga"
	"drover/internal/wait"
)

const (
	// pressInterval is short because a guest that is still booting ignores the power button.
	pressInterval = 2 * time.Second
	// blindPatience caps the wait for a guest whose monitor is dead, since its powering down cannot be seen.
	blindPatience = 20 * time.Second
	quitPatience  = 10 * time.Second
)

// Shutdown asks the guest to power down, gives it patience, and then ends QEMU. If it returns nil, the VM is Off.
func (vm *VM) Shutdown(ctx context.Context, patience time.Duration) error {
	if _, err := vm.process(); err != nil {
		return vm.quit(ctx)
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	var asking sync.WaitGroup
	asking.Go(func() { vm.askAgent(patient) })
	down := vm.pressUntilDown(patient)
	cancel()
	asking.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	if !down && patience > 0 {
		vm.host.config.Log.WarnContext(ctx, "the guest did not power down; cutting its power", "vm", vm.name)
	}
	return vm.quit(ctx)
}

func (vm *VM) askAgent(ctx context.Context) {
	for errors.Is(vm.agent.Shutdown(ctx, qga.PowerOff), qga.ErrUnreachable) {
		if wait.Sleep(ctx, pressInterval) != nil {
			return
		}
	}
}

func (vm *VM) pressUntilDown(ctx context.Context) bool {
	answered, resumed := time.Now(), false
	for ctx.Err() == nil && time.Since(answered) < blindPatience {
		status, err := vm.query(ctx)
		switch {
		case err != nil:
			_ = wait.Sleep(ctx, pressInterval)
			continue
		case status == Off || status == PoweredDown:
			return true
		case status == Paused && resumed:
			return false
		case status == Paused:
			resumed = true
			_ = vm.Resume(ctx) // the next query shows any failure, of this and of the press
		}
		answered = time.Now()
		_ = vm.run(ctx, "system_powerdown", nil)
		round, cancel := context.WithTimeout(ctx, pressInterval)
		_, _ = vm.Wait(round)
		cancel()
	}
	return false
}

// quit ends QEMU by SIGTERM, which flushes the disks as QMP's quit does, but needs no monitor.
func (vm *VM) quit(ctx context.Context) error {
	// QEMU 7.2 can deadlock if a command arrives as it exits, so ours are held back.
	select {
	case vm.control <- struct{}{}:
		defer func() { <-vm.control }()
	case <-time.After(exitGrace): // it hangs already
	}
	return vm.end(func(p *process.Process) error { return p.Stop(ctx, quitPatience) })
}

// Kill ends QEMU at once. The guest loses whatever it has not synced.
func (vm *VM) Kill(ctx context.Context) error {
	return vm.end(func(p *process.Process) error { return p.Kill(ctx) })
}

func (vm *VM) end(stop func(*process.Process) error) error {
	if err := vm.checkNames(); err != nil {
		return err
	}
	p, err := vm.process()
	if err == nil {
		err = stop(p)
	}
	if err != nil && !errors.Is(err, ErrOff) {
		return err
	}
	return vm.removeSockets()
}
