//go:build linux

package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/doctor"
	"drover/internal/host/qemu"
)

const (
	installQEMU = "apt install qemu-system-x86 qemu-utils"
	installOVMF = "apt install ovmf"
	// lowSpaceMiB is less than a few guests' first boots write.
	lowSpaceMiB = 1024
)

func (e *examination) checkHost(ctx context.Context) {
	if os.Geteuid() != 0 {
		e.Fail("user", "the agent makes namespaces and links, so it and its doctor must run as root", "sudo drover-agent doctor")
	}
	_, err := os.Stat("/dev/net/tun")
	e.Passes("kernel", err, "modprobe tun")
	e.checkQEMU(ctx)
	if e.cfg.DHCP.Backend == "dnsmasq" {
		_, err := exec.LookPath("dnsmasq")
		e.Passes("dhcp", err, "apt install dnsmasq-base  # or set dhcp.backend to two")
	}
	e.checkUplinks()
	e.checkDirs()
	if !e.cfg.Watchdog.Enabled {
		e.Warn("watchdog", "it is off, so drift is neither reported nor repaired", "# set watchdog.enabled to true")
	}
}

func (e *examination) checkQEMU(ctx context.Context) {
	// A qemu.Host makes its directories, so it gets one of its own.
	dir, err := os.MkdirTemp("", "drover-doctor")
	if !e.Passes("qemu", err, "# set TMPDIR to a directory that can be written") {
		return
	}
	defer os.RemoveAll(dir)
	settings := e.cfg.QEMU
	open := func(accel string) (*qemu.Host, error) {
		return qemu.NewHost(ctx, qemu.Config{
			RunDir: dir, StateDir: dir, QMPDir: settings.QMPDir, SerialDir: settings.SerialDir, MonitorDir: settings.MonitorDir,
			Accel: accel, OVMFCode: settings.OVMFCodePath, OVMFVars: settings.OVMFVarsTemplate, Log: slog.New(slog.DiscardHandler),
		})
	}
	h, err := open("tcg")
	if !e.Passes("qemu", err, "# correct the configuration") {
		return
	}
	_, err = exec.LookPath("qemu-img")
	e.Passes("qemu", err, installQEMU)
	if e.Passes("qemu", h.Usable(false), installQEMU) {
		if err := h.Usable(true); err != nil {
			e.Warn("uefi", "VMs with uefi are refused: "+err.Error(), installOVMF)
		}
		e.OKUnlessFaulted("uefi", "the firmware is installed")
	}
	e.OKUnlessFaulted("qemu", "it is installed, with qemu-img")

	const fix = "modprobe kvm_intel || modprobe kvm_amd  # with virtualization on in the firmware, and qemu.accel auto"
	switch _, err := open("kvm"); {
	case settings.Accel == "tcg":
		e.Warn("kvm", "qemu.accel is tcg: guests are emulated, which is many times slower", "# set qemu.accel to auto")
	case err == nil:
		e.OK("kvm", "it works")
	case settings.Accel == "kvm":
		e.Fail("kvm", err.Error(), fix)
	default:
		e.Warn("kvm", fmt.Sprint("guests are emulated, which is many times slower: ", errors.Unwrap(err)), fix)
	}
}

func (e *examination) checkUplinks() {
	check := func(key, name string) {
		link, err := net.InterfaceByName(name)
		switch {
		case err != nil:
			e.Fail("uplink", fmt.Sprintf("%s is %q, and the host has no such link", key, name), "ip -brief link  "+doctor.Comment("make it, or name one of these in "+key))
		case link.Flags&net.FlagUp == 0:
			e.Fail("uplink", fmt.Sprintf("%s is %s, which is down", key, name), doctor.Command("ip", "link", "set", name, "up"))
		default:
			e.OK("uplink", fmt.Sprintf("%s is %s, which is up", key, name))
		}
	}
	if e.cfg.DefaultInterface != "" {
		check("default_interface", e.cfg.DefaultInterface)
	}
	for _, key := range slices.Sorted(maps.Keys(e.cfg.Interfaces)) {
		check("interfaces."+key, e.cfg.Interfaces[key])
	}
}

func (e *examination) checkDirs() {
	data := e.cfg.Database.Path
	for _, dir := range []string{data, e.cfg.RunDir, e.cfg.NetnsDir} {
		e.Passes("storage", doctor.Writable(dir), doctor.Command("ls", "-ld", dir)+"  # make it a directory that root can write")
	}
	for _, dir := range e.cfg.Storage.AllowedDirs {
		// The agent makes the default one.
		if _, err := os.Stat(dir); err != nil && dir != filepath.Join(data, "disks") {
			e.Warn("storage", "storage.allowed_dirs: "+err.Error(), doctor.Command("mkdir", "-p", dir))
		}
	}
	var disk unix.Statfs_t
	if unix.Statfs(data, &disk) != nil {
		return // it is not made yet
	}
	free, fix := disk.Bavail*uint64(disk.Bsize)>>20, doctor.Command("du", "-h", "-d2", data)+"  # delete images or VMs"
	switch message := fmt.Sprintf("%s has %d MiB free", data, free); {
	case free == 0:
		e.Fail("storage", message, fix)
	case free < lowSpaceMiB:
		e.Warn("storage", message+"; guests are paused when it is full", fix)
	default:
		e.OK("storage", message)
	}
}
