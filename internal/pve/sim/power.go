package sim

import (
	"cmp"
	"strings"
	"time"

	"drover/internal/pve/sim/guest"
)

func (c *Cluster) powerOn(v *vm) error {
	v.config, v.pending = v.config.merged(v.pending), nil
	if v.guest == nil && !v.container {
		v.guest = c.cfg.NewGuest(v.id)
	}
	if g := v.guest; g != nil {
		hostname, _, _ := strings.Cut(strings.ReplaceAll(v.name(), " ", ""), ".")
		spec := guest.Spec{Hostname: hostname, VCPU: v.config.cpus(), MemoryMiB: v.config.memoryMiB()}
		var err error
		c.unlocked(func() { err = g.Start(spec) })
		if err != nil {
			return fail("start failed: %v", err)
		}
	}
	c.lastPID++
	v.running, v.started, v.pid, v.processes = true, time.Now(), c.lastPID, map[int]bool{}
	return nil
}

func (c *Cluster) powerOff(v *vm) {
	if g := v.guest; g != nil {
		c.unlocked(g.Stop)
	}
	v.running, v.paused = false, false
}

// reboot restarts the guest inside the same QEMU, so the VM stays running and nothing pending applies.
func (c *Cluster) reboot(v *vm) error {
	if !v.running {
		return fail("VM %d not running", v.id)
	}
	if g := v.guest; g != nil {
		c.unlocked(g.Stop)
	}
	pending, pid := v.pending, v.pid
	v.pending = nil
	err := c.powerOn(v)
	v.pending, v.pid = pending, pid
	return err
}

// powerTask starts a power task, or for an HA resource a task that only files the request.
func (r *call) powerTask(kind, haKind, haState string, body func(*task) error) (any, error) {
	if err := r.refuseSkiplock(); err != nil {
		return nil, err
	}
	if !r.haManaged(r.vmid) {
		return r.forkLocked(kind, body).upid, nil
	}
	return r.fork(haKind, func(t *task) error {
		t.logf("Requesting HA %s for VM %d", strings.TrimPrefix(haKind, "ha"), t.vmid)
		if err := t.work(0); err != nil {
			return err
		}
		if t.haManaged(t.vmid) {
			t.requestHA(t.vmid, haState)
		}
		return nil
	}).upid, nil
}

func (r *call) start() (any, error) {
	return r.powerTask("qmstart", "hastart", "started", (*task).runStart)
}

func (t *task) runStart() error {
	v, err := t.loadVM()
	if err != nil {
		return err
	}
	next := v.config.merged(v.pending)
	switch {
	case next.template():
		return fail("you can't start a vm if it's a template")
	case v.checkLock() != nil:
		return v.checkLock()
	case v.running:
		return fail("VM %d already running", v.id)
	case next.maxCPUs() > t.cfg.NodeCPUs:
		return fail("MAX %d vcpus allowed per VM on this node", t.cfg.NodeCPUs)
	}
	for _, d := range next.disks() {
		if !d.iso() && t.volumeOf(d, v.node) == nil {
			return fail("volume '%s' does not exist", d.volume)
		}
	}
	t.warnOfHardware(next)
	if err := t.work(t.lat.Start); err != nil {
		return err
	}
	return t.powerOn(v)
}

func (t *task) warnOfHardware(c config) {
	efi := c["efidisk0"]
	if c["bios"] == "ovmf" && efi == "" {
		t.warnf("no efidisk configured! Using temporary efivars disk.")
	}
	if t.cfg.Version >= 9 && property(efi, "pre-enrolled-keys") == "1" && property(efi, "ms-cert") != "2023k" {
		t.warnf("EFI disk without 'ms-cert=2023k' option, suggesting that not all UEFI 2023 certificates from Microsoft are enrolled yet.")
	}
	for _, d := range c.disks() {
		if property(d.value, "iothread") == "1" && strings.HasPrefix(d.key, "scsi") && c["scsihw"] != "virtio-scsi-single" {
			t.warnf("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring")
		}
	}
}

func (r *call) stop() (any, error) {
	if r.args.on("overrule-shutdown") {
		if r.haManaged(r.vmid) {
			return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
		}
		for _, t := range r.here.tasks {
			if t.kind == "qmshutdown" && t.vmid == r.vmid && t.exit == "" {
				t.interrupt(errInterrupted)
			}
		}
	}
	return r.powerTask("qmstop", "hastop", "stopped", func(t *task) error {
		return t.halt(func(*vm) error { return t.work(t.lat.Stop) })
	})
}

// halt powers the VM off once wait has passed.
func (t *task) halt(wait func(*vm) error) error {
	v, err := t.findVM()
	if err != nil || !v.running {
		return err
	}
	if err := v.checkLock(); err != nil {
		return err
	}
	if err := wait(v); err != nil {
		return err
	}
	t.powerOff(v)
	return nil
}

func (r *call) shutdown() (any, error) {
	force := r.args.on("forceStop")
	if v := r.localVM(r.vmid); v != nil && v.paused && !force {
		return nil, fail("VM is paused - cannot shutdown")
	}
	timeout := time.Duration(cmp.Or(r.args.int("timeout"), 60)) * time.Second
	return r.powerTask("qmshutdown", "hastop", "stopped", func(t *task) error {
		return t.halt(func(v *vm) error {
			if !t.agentOf(v).IgnoreShutdown && t.lat.Shutdown <= timeout {
				return t.work(t.lat.Shutdown)
			}
			if err := t.work(timeout); err != nil || force {
				return err
			}
			return fail("VM quit/powerdown failed - got timeout")
		})
	})
}

// onRunningVM makes the handler of a task that needs the VM running and unlocked.
func onRunningVM(kind string, act func(*task, *vm) error) handler {
	return func(r *call) (any, error) {
		if err := r.refuseSkiplock(); err != nil {
			return nil, err
		}
		if v, err := r.findVM(); err != nil || !v.running {
			return nil, cmp.Or(err, fail("VM %d not running", r.vmid))
		}
		return r.forkLocked(kind, func(t *task) error {
			v, err := t.loadUnlockedVM()
			if err != nil || !v.running {
				return cmp.Or(err, fail("VM %d not running", t.vmid))
			}
			if err := t.work(t.lat.Stop); err != nil {
				return err
			}
			return act(t, v)
		}).upid, nil
	}
}

func (t *task) powerCycle(v *vm) error {
	t.powerOff(v)
	return t.powerOn(v)
}

func setPaused(paused bool) func(*task, *vm) error {
	return func(_ *task, v *vm) error {
		v.paused = paused
		return nil
	}
}
