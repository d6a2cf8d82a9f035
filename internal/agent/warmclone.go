package agent

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"drover/api/host"
	"drover/internal/agent/identity"
	"drover/internal/agent/services"
	"drover/internal/guest/dhcp"
	"drover/internal/host/qemu"
)

const restoreTimeout = 3 * time.Minute

// bootSpec is how a VM first starts. Every later start is a cold boot of its own disk.
type bootSpec struct {
	Warm   string `json:"warm,omitempty"`
	WarmID string `json:"warm_id,omitempty"`
	// ColdBecause is empty where nobody could have expected a restore.
	ColdBecause string `json:"cold_because,omitempty"`
}

// chooseBoot expects the agent's lock to be held.
func (a *Agent) chooseBoot(req host.VMRequest, spec vmSpec) bootSpec {
	asked := req.Warm != nil && *req.Warm
	if req.Warm != nil && !asked {
		return bootSpec{}
	}
	warm := a.warmImageOf(shape{ImageID: spec.Disks[0].ImageID, MemoryMiB: spec.MemoryMiB, CPUs: spec.CPUs, UEFI: spec.UEFI})
	switch metadata := req.Metadata; {
	case warm == nil && asked:
		return bootSpec{ColdBecause: "no warm image has its image, memory, cpus and firmware"}
	case warm == nil:
		return bootSpec{}
	case len(spec.Disks) > 1 || spec.Disks[0].Dev != warmDev:
		return bootSpec{ColdBecause: "only a VM whose one disk is " + warmDev + " can be restored"}
	case metadata.UserData != nil && *metadata.UserData != "" || metadata.SSHKey != "" || metadata.Password != "":
		return bootSpec{ColdBecause: "it has user-data, an SSH key or a password, which cloud-init applies while booting"}
	case warm.State != host.Running && (warm.State != host.Creating || !asked):
		return bootSpec{ColdBecause: notReady(warm).Error()}
	}
	return bootSpec{Warm: warm.Name, WarmID: warm.ID}
}

func notReady(warm *record[warmSpec]) error {
	switch {
	case warm.State == host.Failed:
		return fmt.Errorf("warm image %q is in error: %s", warm.Name, warm.Error)
	case warm.State == host.Creating && warm.Spec.Discarded != "":
		return fmt.Errorf("warm image %q is being made again: %s", warm.Name, warm.Spec.Discarded)
	}
	return fmt.Errorf("warm image %q is %s", warm.Name, warm.State)
}

// startWarm leaves either a clone that has its identity, or nothing at all and a record that calls for a cold boot.
// A clone that an earlier attempt left is thrown away, since there is no telling how far it got.
func (d *vmDriver) startWarm(ctx context.Context, r *record[vmSpec]) (restored bool, err error) {
	if err := errors.Join(d.discardClone(ctx, r), d.attach(ctx, r)); err != nil {
		return false, err
	}
	ref := host.Ref{Name: r.Spec.Boot.Warm, ID: r.Spec.Boot.WarmID}
	warm, cause := d.WarmImages.await(ctx, ref, func(w *record[warmSpec]) bool { return w.State != host.Creating })
	if cause == nil && warm.State != host.Running {
		cause = notReady(warm)
	}
	if cause == nil {
		if cause = d.restoreClone(ctx, r, warm); cause == nil {
			return true, nil
		}
		// A full disk is no fault of the state, which could not be made again either.
		if ctx.Err() == nil && !errors.Is(cause, syscall.ENOSPC) {
			d.warm.discard(warm, cause)
		}
		cause = fmt.Errorf("warm image %q: %w", warm.Name, cause)
	}
	if err := errors.Join(ctx.Err(), d.discardClone(ctx, r)); err != nil {
		return false, err
	}
	d.log.Warn("booting cold", "kind", "vm", "name", r.Name, "because", cause)
	return false, d.VMs.amend(r.Name, func(spec *vmSpec) { spec.Boot = bootSpec{ColdBecause: cause.Error()} })
}

func (d *vmDriver) discardClone(ctx context.Context, r *record[vmSpec]) error {
	if err := d.machine(r).Kill(ctx); err != nil {
		return err
	}
	return d.machine(r).Remove()
}

func (d *vmDriver) restoreClone(ctx context.Context, r *record[vmSpec], warm *record[warmSpec]) error {
	ctx, cancel := context.WithTimeoutCause(ctx, restoreTimeout, fmt.Errorf("it took more than %s", restoreTimeout))
	defer cancel()
	began, machine, disk := time.Now(), d.machine(r), r.Spec.Disks[0]
	state, err := d.warm.state(ctx, warm)
	if err != nil {
		return err
	}
	platform, err := d.qemu.Platform()
	if err != nil {
		return err
	}
	snapshot, err := state.Clone(ctx, platform, d.diskPath(r, disk))
	if err != nil {
		return err
	}
	defer snapshot.Memory.Close()
	if err := d.withSpec(r, func(spec qemu.Spec) error { return machine.Restore(ctx, spec, snapshot) }); err != nil {
		return err
	}
	base, err := d.Images.awaitBuilt(ctx, disk.Image)
	if err != nil {
		return err
	}
	size := int64(disk.SizeGiB) << 30
	if size != 0 && size < base.Spec.VirtualBytes {
		return fmt.Errorf("size_gib %d is smaller than the image", disk.SizeGiB)
	}
	clone := identity.Clone{Name: r.Name, InstanceID: r.Spec.InstanceID, GrowRoot: size > base.Spec.VirtualBytes}
	if clone.Leases, err = d.leasesOf(r); err != nil {
		return err
	}
	resumed := time.Now()
	if err := runWhenReady(ctx, machine, func() (identity.Command, error) { return identity.Assign(clone) }); err != nil {
		return fmt.Errorf("give the clone its identity: %w", err)
	}
	// Last, or the identity would wait for udev to probe the disk again.
	if clone.GrowRoot {
		if err := machine.GrowDisk(ctx, disk.Dev, size); err != nil {
			return err
		}
	}
	d.log.Info("restored", "kind", "vm", "name", r.Name, "warm_image", warm.Name,
		"restore_ms", resumed.Sub(began).Milliseconds(), "identity_ms", time.Since(resumed).Milliseconds())
	return nil
}

func (d *vmDriver) leasesOf(r *record[vmSpec]) (leases []dhcp.Lease, err error) {
	s := d.lockSite(r.Spec.VPC)
	defer s.Unlock()
	for _, nic := range r.Spec.NICs {
		lease, err := s.served.Lease(services.NIC{SubnetID: nic.SubnetID, MAC: nic.hardwareAddr()})
		if err != nil {
			return nil, err
		}
		leases = append(leases, lease)
	}
	return leases, nil
}
