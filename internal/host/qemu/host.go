//go:build linux

package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

const program = "qemu-system-x86_64"

// Config says where a host's VMs keep their files, and how they run.
type Config struct {
	// RunDir and StateDir get a directory for each VM, named by its id. StateDir must survive a reboot.
	RunDir, StateDir string
	// These get NAME.sock, for operators. They default to qmp, serial and monitor under RunDir.
	QMPDir, SerialDir, MonitorDir string
	// UEFIVarsDir, if set, gets NAME-uefi-vars.fd, a link to the variables under StateDir.
	UEFIVarsDir string
	// Accel is "auto" (or empty), "kvm" or "tcg".
	Accel string
	// OVMFCode and OVMFVars are tried before the usual places.
	OVMFCode, OVMFVars string
	Log                *slog.Logger
}

// Host runs VMs on this machine.
type Host struct {
	config Config
	accel  string

	mu  sync.Mutex
	vms map[string]*VM
}

// NewHost chooses the accelerator and makes the directories. QEMU need not be installed yet.
func NewHost(ctx context.Context, config Config) (*Host, error) {
	if config.RunDir == "" || config.StateDir == "" {
		return nil, errors.New("QEMU needs a run directory and a state directory")
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	config.QMPDir = cmp.Or(config.QMPDir, filepath.Join(config.RunDir, "qmp"))
	config.SerialDir = cmp.Or(config.SerialDir, filepath.Join(config.RunDir, "serial"))
	config.MonitorDir = cmp.Or(config.MonitorDir, filepath.Join(config.RunDir, "monitor"))
	sockets := map[string]bool{}
	for _, dir := range []string{config.QMPDir, config.SerialDir, config.MonitorDir} {
		if sockets[filepath.Clean(dir)] {
			return nil, fmt.Errorf("qemu.qmp_dir, qemu.serial_dir and qemu.monitor_dir must differ, but two are %s", dir)
		}
		sockets[filepath.Clean(dir)] = true
	}
	accel, err := chooseAccel(ctx, config.Accel, config.Log, probeKVM)
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{config.RunDir, config.StateDir} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	h := &Host{config: config, accel: accel, vms: map[string]*VM{}}
	if err := h.Usable(false); err != nil {
		config.Log.WarnContext(ctx, "no VM can start", "error", err)
	}
	return h, nil
}

// Accel returns "kvm" or "tcg".
func (h *Host) Accel() string { return h.accel }

// Usable says what to install if a VM could not start.
func (h *Host) Usable(uefi bool) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is not on PATH: install qemu-system-x86", program)
	}
	if !uefi {
		return nil
	}
	_, err := h.findFirmware()
	return err
}

// VM returns the handle of a VM, whether or not it exists.
func (h *Host) VM(id, name string) *VM {
	h.mu.Lock()
	defer h.mu.Unlock()
	vm := h.vms[id]
	if vm == nil {
		vm = newVM(h, id, name)
		h.vms[id] = vm
	}
	return vm
}

// Close drops the connections to guest agents, which serve one client at a time. VMs keep running.
func (h *Host) Close() {
	h.mu.Lock()
	vms := h.vms
	h.vms = map[string]*VM{}
	h.mu.Unlock()
	for _, vm := range vms {
		vm.agent.Close()
	}
}

func (h *Host) forget(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.vms, id)
}
