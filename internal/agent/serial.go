package agent

import (
	"context"
	"fmt"
	"io"
	"time"

	"drover/api/host"
	"drover/internal/wait"
)

const trimInterval = 5 * time.Second

// SerialLog returns the latest output of a VM's serial port.
func (a *Agent) SerialLog(ref host.Ref) ([]byte, error) {
	machine, err := a.machineIn(ref)
	if err != nil {
		return nil, err
	}
	return machine.SerialLog()
}

// Console connects to a VM's serial port.
func (a *Agent) Console(ctx context.Context, ref host.Ref) (io.ReadWriteCloser, error) {
	machine, err := a.machineIn(ref, host.Running, host.Stopping)
	if err != nil {
		return nil, err
	}
	console, err := machine.Console(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to the console: %w", err)
	}
	return console, nil
}

// trimLogs bounds what guests that print without end can take of the disk.
func (a *Agent) trimLogs() {
	for ended := error(nil); ended == nil; ended = wait.Sleep(a.running, trimInterval) {
		if err := a.qemu.TrimLogs(); err != nil {
			a.log.Warn("cannot trim the VMs' logs", "err", err)
		}
	}
}
