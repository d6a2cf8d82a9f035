package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"drover/api/host"
	"drover/internal/agent/services"
	"drover/internal/host/image"
	"drover/internal/host/qemu"
)

type vmDriver struct{ *Agent }

func (a *Agent) machine(r *record[vmSpec]) *qemu.VM { return a.qemu.VM(r.ID, r.Name) }

// machineIn returns a VM if it is in one of the states, or in any if none is given.
func (a *Agent) machineIn(ref host.Ref, states ...host.State) (*qemu.VM, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r, err := a.VMs.find(ref)
	if err != nil {
		return nil, err
	}
	if len(states) > 0 && !slices.Contains(states, r.State) {
		return nil, conflict("vm %q is %s", r.Name, r.State)
	}
	return a.machine(r), nil
}

func (d *vmDriver) Ensure(ctx context.Context, r *record[vmSpec]) (host.State, error) {
	if r.State == host.Stopping {
		return d.stopVM(ctx, r)
	}
	for _, nic := range r.Spec.NICs {
		if _, err := d.Subnets.awaitBuilt(ctx, nic.Subnet); err != nil {
			return "", err
		}
	}
	if !r.Built && r.Spec.Boot.Warm != "" {
		if restored, err := d.startWarm(ctx, r); err != nil {
			return "", err
		} else if restored {
			d.watch(r)
			return host.Running, nil
		}
	} else if !r.Built && r.Spec.Boot.ColdBecause != "" {
		d.log.Info("booting cold", "kind", "vm", "name", r.Name, "because", r.Spec.Boot.ColdBecause)
	}
	var preparing errgroup.Group
	if !r.Built {
		preparing.Go(func() error { return d.makeDisks(ctx, r) })
	}
	// DHCP and metadata serve before the guest can ask: cloud-init gives up after ten seconds.
	preparing.Go(func() error { return d.attach(ctx, r) })
	if err := preparing.Wait(); err != nil {
		return "", err
	}
	if r.Spec.Off {
		return host.Stopped, d.machine(r).Kill(ctx)
	}
	if err := d.run(ctx, r); err != nil {
		return "", err
	}
	d.watch(r)
	return host.Running, nil
}

func (d *vmDriver) stopVM(ctx context.Context, r *record[vmSpec]) (host.State, error) {
	if err := d.powerOff(ctx, r); err != nil {
		return "", err
	}
	if r.Spec.Off {
		return host.Stopped, nil
	}
	return host.Starting, nil
}

func (d *vmDriver) powerOff(ctx context.Context, r *record[vmSpec]) error {
	if r.Force || !r.Built {
		return d.machine(r).Kill(ctx)
	}
	return d.machine(r).Shutdown(ctx, d.cfg.ShutdownPatience())
}

func (d *vmDriver) diskPath(r *record[vmSpec], disk diskSpec) string {
	return filepath.Join(d.machine(r).Dir(), disk.Dev+".qcow2")
}

// makeDisks runs only at creation: a disk that goes missing later must not be replaced by an empty one.
func (d *vmDriver) makeDisks(ctx context.Context, r *record[vmSpec]) error {
	for _, disk := range r.Spec.Disks {
		if disk.Own != nil {
			continue
		}
		if disk.Image != "" {
			if _, err := d.Images.awaitBuilt(ctx, disk.Image); err != nil {
				return err
			}
		}
		if err := d.catalogue.CreateDisk(ctx, disk.ImageID, d.diskPath(r, disk), int64(disk.SizeGiB)<<30); err != nil {
			return fmt.Errorf("make disk %s: %w", disk.Dev, err)
		}
	}
	return nil
}

func (d *vmDriver) attach(ctx context.Context, r *record[vmSpec]) error {
	guest, err := d.guestOf(r)
	if err != nil {
		return err
	}
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	s.addGuest(r, guest)
	if r.drift != nil {
		d.mend(ctx, s)
	}
	for _, port := range portsOf(r) {
		if err := d.network.EnsurePort(s.links, port); err != nil {
			return err
		}
	}
	return d.services.Ensure(ctx, s.served)
}

// run leaves QEMU running and plugged in. It never replaces a QEMU that lives but does not answer.
func (d *vmDriver) run(ctx context.Context, r *record[vmSpec]) error {
	machine := d.machine(r)
	status, err := machine.Status(ctx)
	if status == qemu.PoweredDown && r.State == host.Starting {
		status, err = qemu.Off, machine.Shutdown(ctx, 0) // it still holds the taps
	}
	switch {
	case err != nil:
		return err
	case status == qemu.Off:
		return d.withSpec(r, func(spec qemu.Spec) error { return machine.Start(ctx, spec) })
	case status == qemu.PoweredDown:
		return nil // its watcher turns that into stopped
	case status == qemu.Paused:
		if err := machine.Resume(ctx); err != nil {
			return err
		}
	}
	for _, i := range d.unplugged(r) {
		nic, err := d.openNIC(r, i)
		if err != nil {
			return err
		}
		if err := errors.Join(machine.Replug(ctx, i, nic), nic.Tap.Close()); err != nil {
			return fmt.Errorf("plug interface %d back in: %w", i, err)
		}
	}
	return nil
}

// withSpec holds the VM's namespace, taps and disks open while start runs.
func (d *vmDriver) withSpec(r *record[vmSpec], start func(qemu.Spec) error) error {
	s := d.lockSite(r.Spec.VPC)
	namespace, err := d.network.Namespace(s.links)
	s.Unlock()
	if err != nil {
		return err
	}
	defer namespace.Close()
	spec := qemu.Spec{Namespace: namespace, MemoryMiB: r.Spec.MemoryMiB, CPUs: r.Spec.CPUs, UEFI: r.Spec.UEFI, SeedURL: services.SeedURL}
	for i := range r.Spec.NICs {
		nic, err := d.openNIC(r, i)
		if err != nil {
			return err
		}
		defer nic.Tap.Close()
		spec.NICs = append(spec.NICs, nic)
	}
	for _, disk := range r.Spec.Disks {
		chain, err := d.openDisk(r, disk)
		if err != nil {
			return fmt.Errorf("open disk %s: %w", disk.Dev, err)
		}
		defer chain.Close()
		spec.Disks = append(spec.Disks, qemu.Disk{Dev: disk.Dev, Chain: chain})
	}
	return start(spec)
}

func (d *vmDriver) openDisk(r *record[vmSpec], disk diskSpec) (image.Chain, error) {
	if disk.Own != nil {
		return d.catalogue.Allowed.Open(*disk.Own)
	}
	return d.catalogue.OpenDisk(disk.ImageID, d.diskPath(r, disk))
}

func (d *vmDriver) openNIC(r *record[vmSpec], i int) (qemu.NIC, error) {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	port := portsOf(r)[i]
	tap, err := d.network.OpenTap(s.links, port)
	return qemu.NIC{Tap: tap, MAC: port.MAC, MTU: r.Spec.NICs[i].MTU}, err
}

// unplugged returns the NICs whose tap exists and has no QEMU on it.
func (d *vmDriver) unplugged(r *record[vmSpec]) (indexes []int) {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	for i, port := range portsOf(r) {
		if used, err := d.network.TapInUse(s.links, port); err == nil && !used {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (d *vmDriver) CheckUnused(*record[vmSpec]) error { return nil }

func (d *vmDriver) Remove(ctx context.Context, r *record[vmSpec]) error {
	if err := d.powerOff(ctx, r); err != nil {
		return err
	}
	if err := d.deleteMappings(ctx, r); err != nil {
		return err
	}
	return errors.Join(d.detach(ctx, r), d.machine(r).Remove())
}

func (d *vmDriver) detach(ctx context.Context, r *record[vmSpec]) error {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	if !s.built() {
		return nil
	}
	s.dropGuest(r)
	failures := []error{d.services.Withdraw(ctx, s.served)}
	for _, port := range portsOf(r) {
		failures = append(failures, d.network.RemovePort(s.links, port))
	}
	return errors.Join(failures...)
}
