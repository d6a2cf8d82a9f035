//go:build linux

package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/atomicfile"
)

const firmwareVersion = 1

// firmware is a UEFI build and the template of its variables. Variables fit only the layout they came from.
type firmware struct {
	Code string `json:"code"`
	Vars string `json:"vars"`
}

type firmwareRecord struct {
	Version int `json:"version"`
	firmware
}

var usualFirmware = []firmware{
	{"/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"},
	{"/usr/share/OVMF/OVMF_CODE.fd", "/usr/share/OVMF/OVMF_VARS.fd"},
	{"/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/ovmf/OVMF_VARS.fd"},
	{"/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd"},
	{"/usr/share/qemu/ovmf-x86_64-4m-code.bin", "/usr/share/qemu/ovmf-x86_64-4m-vars.bin"},
	{"/usr/share/qemu/edk2-x86_64-code.fd", "/usr/share/qemu/edk2-i386-vars.fd"},
}

func (f firmware) installed() bool { return exists(f.Code) && exists(f.Vars) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (h *Host) findFirmware() (firmware, error) {
	configured := firmware{h.config.OVMFCode, h.config.OVMFVars}
	larger := func(path string) string { return strings.TrimSuffix(path, ".fd") + "_4M.fd" }
	candidates := []firmware{configured, {larger(configured.Code), larger(configured.Vars)}}
	// Firmware that an operator chose is not swapped for the distribution's.
	if configured == (firmware{}) || filepath.Dir(configured.Code) == filepath.Dir(usualFirmware[0].Code) {
		candidates = append(candidates, usualFirmware...)
	}
	for _, pair := range candidates {
		if filepath.IsAbs(pair.Code) && pair.installed() {
			return pair, nil
		}
	}
	return firmware{}, fmt.Errorf("no UEFI firmware found: install ovmf (Debian, Ubuntu) or edk2-ovmf (Fedora), "+
		"or set qemu.ovmf_code_path (now %q) and qemu.ovmf_vars_template (now %q)", configured.Code, configured.Vars)
}

// prepareFirmware returns the pair that the VM first booted with, whose Vars are the VM's own copy.
func (vm *VM) prepareFirmware() (firmware, error) {
	pair, err := vm.rememberedFirmware()
	if err != nil {
		return firmware{}, err
	}
	vars := vm.statePath("uefi-vars.fd")
	if !exists(pair.Code) {
		return firmware{}, fmt.Errorf("the VM's UEFI firmware %s is gone: reinstall it, or remove %s and %s to start with fresh variables",
			pair.Code, vm.statePath("firmware.json"), vars)
	}
	if _, err := os.Stat(vars); errors.Is(err, fs.ErrNotExist) {
		template, err := os.ReadFile(pair.Vars)
		if err != nil {
			return firmware{}, err
		}
		if err := atomicfile.Write(vars, template, 0o600); err != nil {
			return firmware{}, err
		}
	}
	return firmware{pair.Code, vars}, vm.linkVars(vars)
}

func (vm *VM) rememberedFirmware() (firmware, error) {
	path := vm.statePath("firmware.json")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		pair, err := vm.host.findFirmware()
		if err != nil {
			return firmware{}, err
		}
		if text, err = json.Marshal(firmwareRecord{firmwareVersion, pair}); err != nil {
			return firmware{}, err
		}
		return pair, atomicfile.Write(path, text, 0o600)
	} else if err != nil {
		return firmware{}, err
	}
	var record firmwareRecord
	if err := json.Unmarshal(text, &record); err != nil {
		return firmware{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if record.Version != firmwareVersion {
		return firmware{}, fmt.Errorf("%s has format %d, and this version reads %d", path, record.Version, firmwareVersion)
	}
	if record.Code == "" || record.Vars == "" {
		return firmware{}, fmt.Errorf("%s is damaged: it lacks a path", path)
	}
	return record.firmware, nil
}

func (vm *VM) varsLink() string {
	return filepath.Join(vm.host.config.UEFIVarsDir, vm.name+"-uefi-vars.fd")
}

// linkVars is a convenience for operators, so it leaves alone whatever has the name already.
func (vm *VM) linkVars(vars string) error {
	if vm.host.config.UEFIVarsDir == "" {
		return nil
	}
	if err := os.MkdirAll(vm.host.config.UEFIVarsDir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(vars, vm.varsLink()); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (vm *VM) unlinkVars() error {
	if target, _ := os.Readlink(vm.varsLink()); filepath.Dir(target) != vm.Dir() {
		return nil
	}
	return os.Remove(vm.varsLink())
}
