//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/host/process"
	"drover/internal/host/qga"
	"drover/internal/host/unixsock"
)

// ErrOff means that the VM has no QEMU.
var ErrOff = errors.New("the VM is not running")

// VM is a handle. What it knows is in files and in QEMU, so a restarted caller carries on with a new one.
type VM struct {
	host     *Host
	id, name string
	agent    *qga.Client

	// A monitor serves one client at a time, so Wait has its own and operators have a third.
	control, events turn
	starting        turn
}

// turn is a mutex whose waiters can give up.
type turn chan struct{}

func (t turn) do(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newVM(host *Host, id, name string) *VM {
	vm := &VM{host: host, id: id, name: name, control: make(turn, 1), events: make(turn, 1), starting: make(turn, 1)}
	vm.agent = qga.New(func(ctx context.Context) (net.Conn, error) { return unixsock.Dial(ctx, vm.agentPath()) })
	return vm
}

// Agent returns the one client of the VM's guest agent.
func (vm *VM) Agent() *qga.Client { return vm.agent }

// Dir is the VM's persistent directory. Start makes it if need be, and Remove deletes it with all that it holds.
func (vm *VM) Dir() string { return filepath.Join(vm.host.config.StateDir, vm.id) }

// QMPPath is the QMP socket for operators.
func (vm *VM) QMPPath() string { return filepath.Join(vm.host.config.QMPDir, vm.name+".sock") }

func (vm *VM) serialPath() string  { return filepath.Join(vm.host.config.SerialDir, vm.name+".sock") }
func (vm *VM) monitorPath() string { return filepath.Join(vm.host.config.MonitorDir, vm.name+".sock") }

func (vm *VM) runDir() string      { return filepath.Join(vm.host.config.RunDir, vm.id) }
func (vm *VM) controlPath() string { return filepath.Join(vm.runDir(), "control.sock") }
func (vm *VM) eventsPath() string  { return filepath.Join(vm.runDir(), "events.sock") }
func (vm *VM) agentPath() string   { return filepath.Join(vm.runDir(), "agent.sock") }

func (vm *VM) statePath(name string) string { return filepath.Join(vm.Dir(), name) }
func (vm *VM) serialLogPath() string        { return vm.statePath(serialLogFile) }
func (vm *VM) outputPath() string           { return vm.statePath("qemu.log") }

// pidPath is with the disks, so that emptying the run directory cannot lead to a second QEMU.
func (vm *VM) pidPath() string { return vm.statePath(pidFile) }

const pidFile, serialLogFile = "qemu.pid", "serial.log"

// HasRunIn says whether QEMU was ever launched for the VM that has this Dir. An operator may have removed one of the traces.
func HasRunIn(dir string) bool {
	return exists(filepath.Join(dir, pidFile)) || exists(filepath.Join(dir, serialLogFile))
}

// PidIn is Pid for the VM that has this Dir.
func PidIn(dir string) int {
	p, err := process.Find(filepath.Join(dir, pidFile))
	if err != nil {
		return 0
	}
	return p.Pid()
}

// process returns ErrOff if there is none.
func (vm *VM) process() (*process.Process, error) {
	p, err := process.Find(vm.pidPath())
	if errors.Is(err, process.ErrNotRunning) {
		return nil, ErrOff
	}
	return p, err
}

// Pid returns QEMU's process id, or 0.
func (vm *VM) Pid() int { return PidIn(vm.Dir()) }

// Remove deletes every file of a VM that is Off.
func (vm *VM) Remove() error {
	if err := vm.checkNames(); err != nil {
		return err
	}
	if p, err := vm.process(); err == nil {
		return fmt.Errorf("cannot remove VM %s while its QEMU (pid %d) runs", vm.name, p.Pid())
	} else if !errors.Is(err, ErrOff) {
		return err
	}
	vm.host.forget(vm.id)
	go vm.agent.Close() // it waits for a call in progress
	return errors.Join(vm.removeSockets(), vm.unlinkVars(), os.RemoveAll(vm.Dir()))
}

func (vm *VM) removeSockets() error {
	return errors.Join(removeStaleSocket(vm.QMPPath()), removeStaleSocket(vm.serialPath()), removeStaleSocket(vm.monitorPath()),
		os.RemoveAll(vm.runDir()))
}

func (vm *VM) checkNames() error {
	if vm.id == "" || strings.ContainsAny(vm.id, "/.") || vm.name == "" || strings.Contains(vm.name, "/") {
		return fmt.Errorf("a VM's id %q and name %q must be usable as file names", vm.id, vm.name)
	}
	return nil
}
