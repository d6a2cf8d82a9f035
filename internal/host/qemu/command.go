//go:build linux

package qemu

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"drover/internal/host/image"
)

// The PCI map is fixed, because guests name their NICs by slot.
const (
	platformSlot = 0x02 // display, guest agent port, entropy, and a bridge for further disks
	firstNICSlot = 0x03
	scsiSlot     = 0x1e
	virtioSlot   = 0x1f

	functionsPerSlot = 8
)

// command builds QEMU's arguments together with the descriptors that they mention.
// QEMU may open no path of ours.
type command struct {
	args  []string
	files []*os.File
	// opened are the files that are not the caller's.
	opened []*os.File
	err    error
}

func (vm *VM) command(spec Spec) *command {
	c := &command{}
	c.add("-name", "guest="+escape(vm.name), "-uuid", uuid(vm.id),
		"-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		// QEMU stays when the guest powers off, which tells that apart from a crash.
		"-no-shutdown",
		"-machine", "pc,usb=off,dump-guest-core=off", "-global", "PIIX4_PM.disable_s3=1", "-global", "PIIX4_PM.disable_s4=1",
		"-m", strconv.Itoa(spec.MemoryMiB), "-smp", strconv.Itoa(spec.CPUs))
	if vm.host.accel == accelKVM {
		c.add("-accel", "kvm", "-cpu", "host")
	} else {
		// x86-64-v2, which current distributions require, without the features that are slow to emulate.
		c.add("-accel", "tcg,tb-size=256", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt")
	}
	if spec.Memory != nil {
		// A memory backend takes no descriptor set.
		path := fmt.Sprint("/proc/self/fd/", c.pass(spec.Memory))
		c.json("-object", arguments{"qom-type": "memory-backend-file", "id": "ram", "size": spec.MemoryMiB << 20, "mem-path": path, "share": !spec.incoming})
		c.add("-machine", "memory-backend=ram")
	}
	if spec.incoming {
		c.add("-incoming", "defer")
	}
	if spec.SeedURL != "" {
		c.add("-smbios", "type=1,serial=ds=nocloud-net;s="+escape(strings.TrimSuffix(spec.SeedURL, "/"))+"/")
	}
	// Some cloud images' boot loaders reset for ever without a display adapter.
	c.device(arguments{"driver": "VGA", "addr": pciAddress(platformSlot, 0), "multifunction": true, "vgamem_mb": 4})
	c.device(arguments{"driver": "virtio-serial-pci", "addr": pciAddress(platformSlot, 1), "max_ports": 2})
	c.device(arguments{"driver": "virtio-rng-pci", "addr": pciAddress(platformSlot, 2)})
	c.channels(vm)
	if spec.UEFI {
		c.uefi(vm)
	}
	for index, nic := range spec.NICs {
		c.add("-netdev", fmt.Sprintf("tap,id=%s,fd=%d", tapID(index), c.pass(nic.Tap)))
		c.device(nicDevice(index, nic))
	}
	c.disks(spec.Disks)
	return c
}

func (c *command) channels(vm *VM) {
	for _, monitor := range []struct{ id, path, mode string }{
		{"control", vm.controlPath(), "control"},
		{"events", vm.eventsPath(), "control"},
		{"qmp", vm.QMPPath(), "control"},
		{"monitor", vm.monitorPath(), "readline"},
	} {
		c.add("-chardev", c.socket(monitor.id, monitor.path), "-mon", "chardev="+monitor.id+",mode="+monitor.mode)
	}
	log := c.fdset(c.own(os.OpenFile(vm.serialLogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)))
	c.add("-chardev", c.socket("serial", vm.serialPath())+",logappend=on,logfile="+log, "-serial", "chardev:serial")
	c.add("-chardev", c.socket("agent", vm.agentPath()))
	c.device(arguments{"driver": "virtserialport", "chardev": "agent", "name": "org.qemu.guest_agent.0"})
}

func (c *command) uefi(vm *VM) {
	pair, err := vm.prepareFirmware()
	if err != nil {
		c.fail(err)
		return
	}
	code, vars := c.own(os.Open(pair.Code)), c.own(os.OpenFile(pair.Vars, os.O_RDWR, 0))
	c.json("-blockdev", arguments{"node-name": "uefi-code", "driver": "file", "filename": c.fdset(code), "read-only": true})
	c.json("-blockdev", arguments{"node-name": "uefi-vars", "driver": "file", "filename": c.fdset(vars)})
	c.add("-machine", "pflash0=uefi-code,pflash1=uefi-vars")
}

func (c *command) disks(disks []Disk) {
	if len(disks) == 0 {
		return
	}
	boot := disks[0].Dev
	sorted := slices.SortedFunc(slices.Values(disks), func(a, b Disk) int { return strings.Compare(a.Dev, b.Dev) })
	if first := slices.IndexFunc(sorted, Disk.virtio); first >= 0 {
		boot = sorted[first].Dev
	}
	if !sorted[0].virtio() {
		c.device(arguments{"driver": "virtio-scsi-pci", "id": "scsi", "addr": pciAddress(scsiSlot, 0)})
	}
	virtioDisks := 0
	for _, disk := range sorted {
		var device arguments
		if disk.virtio() {
			device = c.virtioDisk(virtioDisks)
			virtioDisks++
		} else {
			device = arguments{"driver": "scsi-hd", "bus": "scsi.0", "scsi-id": int(disk.Dev[2] - 'a')}
		}
		device["drive"], device["serial"] = c.chain(disk), disk.Dev
		if disk.Dev == boot {
			device["bootindex"] = 0
		}
		c.device(device)
	}
}

// virtioDisk fills the functions of one slot, and then the slots behind a bridge.
func (c *command) virtioDisk(index int) arguments {
	if index < functionsPerSlot {
		return arguments{"driver": "virtio-blk-pci", "bus": "pci.0", "addr": pciAddress(virtioSlot, index), "multifunction": true}
	}
	if index == functionsPerSlot {
		c.device(arguments{"driver": "pci-bridge", "id": "disks", "chassis_nr": 1, "shpc": false, "addr": pciAddress(platformSlot, 3)})
	}
	return arguments{"driver": "virtio-blk-pci", "bus": "disks", "addr": pciAddress(index-functionsPerSlot, 0)}
}

// chain returns the name of the top node. Formats and backing files are all stated,
// so QEMU neither probes nor follows a header.
func (c *command) chain(disk Disk) string {
	var below *string
	for depth, layer := range slices.Backward(disk.Chain) {
		file := arguments{"driver": "file", "filename": c.fdset(layer.File), "discard": "unmap"}
		if stat, err := layer.File.Stat(); err != nil {
			c.fail(fmt.Errorf("disk %s: %w", disk.Dev, err))
		} else if stat.Mode()&fs.ModeDevice != 0 {
			file["driver"] = "host_device"
		}
		name := nodeName(disk.Dev, depth)
		node := arguments{"node-name": name, "driver": layer.Format, "file": file, "read-only": depth > 0, "discard": "unmap"}
		if layer.Format == image.QCOW2 {
			node["backing"] = below
		}
		c.json("-blockdev", node)
		below = &name
	}
	return *below
}

func nodeName(dev string, depth int) string { return fmt.Sprintf("%s-%d", dev, depth) }

func nicID(index int) string { return fmt.Sprintf("nic%d", index) }
func tapID(index int) string { return fmt.Sprintf("tap%d", index) }

func nicDevice(index int, nic NIC) arguments {
	return arguments{
		"driver": "virtio-net-pci", "id": nicID(index), "netdev": tapID(index), "bus": "pci.0", "addr": pciAddress(firstNICSlot+index, 0),
		"mac": nic.MAC.String(), "host_mtu": nic.MTU, "romfile": "",
	}
}

func (c *command) add(args ...string) { c.args = append(c.args, args...) }

func (c *command) device(properties arguments) { c.json("-device", properties) }

func (c *command) json(option string, value arguments) {
	text, err := json.Marshal(value)
	c.fail(err)
	c.add(option, string(text))
}

func (c *command) socket(id, path string) string {
	return fmt.Sprintf("socket,id=%s,fd=%d,server=on,wait=off", id, c.pass(c.own(listen(path))))
}

// pass returns the descriptor that file will have in QEMU.
func (c *command) pass(file *os.File) int {
	c.files = append(c.files, file)
	return 2 + len(c.files)
}

// fdset returns a name by which QEMU can open file.
func (c *command) fdset(file *os.File) string {
	fd := c.pass(file)
	c.add("-add-fd", fmt.Sprintf("fd=%d,set=%d", fd, fd))
	return fmt.Sprintf("/dev/fdset/%d", fd)
}

func (c *command) own(file *os.File, err error) *os.File {
	if c.fail(err); err == nil {
		c.opened = append(c.opened, file)
	}
	return file
}

func (c *command) fail(err error) { c.err = errors.Join(c.err, err) }

func (c *command) close() {
	for _, file := range c.opened {
		_ = file.Close()
	}
}

func pciAddress(slot, function int) string { return fmt.Sprintf("%02x.%d", slot, function) }

// escape keeps text from ending its option.
func escape(text string) string { return strings.ReplaceAll(text, ",", ",,") }

// uuid derives a version 8 UUID from a VM's id.
func uuid(id string) string {
	b := sha256.Sum256([]byte("drover vm " + id))
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}
