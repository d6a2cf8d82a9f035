package proxmox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// DeleteVM implements provider.Backend.
func (b *Backend) DeleteVM(ctx context.Context, op *provider.Operation) error {
	c, err := b.resumeCloning(op)
	if err != nil {
		return err
	}
	defer c.release()
	c.undoing = true
	if c.vm == nil {
		if op.VM.Ref == "" {
			return nil
		}
		if c.vm, err = b.handle(op.VM); err != nil {
			return err
		}
		b.vmids.hold(c.vm.at.ID)
	}

	return b.retry(ctx, "delete VM "+c.vm.at.String(), func() error {
		if task := op.Progress.Task; op.Progress.Ref != "" && task != taskCloned && task != taskDestroying {
			if outcome, err := c.settle(ctx); err != nil || outcome == vacant || outcome == lost {
				return err
			}
			if err := c.save(taskCloned); err != nil {
				return err
			}
		}
		return c.vm.destroy(ctx, op)
	})
}

// destroy makes one attempt to stop and destroy the VM, whose VMID the caller holds. It returns nil if the VM is gone.
func (v *vm) destroy(ctx context.Context, op *provider.Operation) error {
	err := v.stopAndDestroy(ctx, op)
	if (err == nil || errors.Is(err, backend.ErrGone)) && op.Progress.Task == taskDestroying {
		v.warnOfDisks("the log of its destroy could not be read")
	}
	switch {
	case err == nil, errors.Is(err, errVacant):
		v.vmids.note(v.at.ID, false)
		return nil
	case errors.Is(err, errForeign):
		v.log.Warn("VM is gone, and its VMID has a new owner", "machine", v.owner.MachineID, "vm", v.at.String())
		return nil
	case errors.Is(err, errHidden) && v.vmids.holders(v.at.ID) > 1:
		// Another machine may be cloning into the freed VMID, and will show when it has finished.
		return passing{err}
	case pve.Says(err, "is running"):
		return passing{err}
	}
	return err
}

func (v *vm) stopAndDestroy(ctx context.Context, op *provider.Operation) error {
	// An earlier destroy is waited for. A second one, queued behind it, could meet the VMID's next owner.
	destroyed := false
	if op.Progress.Task == taskDestroying {
		var err error
		if destroyed, err = v.awaitEarlierDestroy(ctx); err != nil && !pve.IsNodeDown(err) {
			return err
		}
	}
	config, err := v.lookToDestroy(ctx)
	if destroyed && (errors.Is(err, errHidden) || errors.Is(err, errUndecided)) {
		return nil
	}
	if err != nil {
		return err
	}

	power, err := v.api.Power(ctx, v.at)
	if err == nil && !power.Stopped() {
		err = v.switchPower(ctx, v.api.Stop, true)
	}
	if err != nil {
		return err
	}

	listing, err := v.lastListing(ctx)
	if err != nil {
		return err
	}
	disk, _ := config.BootDisk()
	leave, err := v.destroys.enter(ctx, listing.storageLock(v.at.Node, disk.Storage))
	if err != nil {
		return fmt.Errorf("wait for other destroys on storage %s: %w", disk.Storage, err)
	}
	defer leave()
	if err := save(op, provider.Progress{Ref: v.at.String(), Task: taskDestroying}); err != nil {
		return err
	}
	// Destroy takes no digest, so the look comes as late as it can.
	if _, err := v.lookToDestroy(ctx); err != nil {
		return err
	}
	v.disksAccounted = false
	task, err := v.api.Destroy(ctx, v.at)
	if err != nil {
		return err
	}
	return v.awaitDestroy(ctx, task)
}

// lookToDestroy returns the configuration of a VM that is ours, with nothing in the way of its destroy.
func (v *vm) lookToDestroy(ctx context.Context) (pve.VMConfig, error) {
	config, err := v.look(ctx)
	marker := parseMarker(config.Description)
	switch {
	case err != nil:
		return config, err
	case config.Lock != "" && config.Lock != "suspended":
		return config, passing{fmt.Errorf("VM is locked (%s); %s", config.Lock, v.rootRemedy())}
	case !config.Protected:
		return config, nil
	case marker.adopted || marker.State == backend.Creating:
		// These may have it from their template. On any other VM, somebody set it on purpose.
		return config, v.api.SetConfig(ctx, v.at, pve.ConfigChange{Digest: config.Digest, Delete: "protection"})
	}
	return config, backend.Final(fmt.Errorf("somebody turned its protection mode on; to let it go, run: qm set %d --protection 0", v.at.ID))
}

// awaitEarlierDestroy reports whether the token's latest destroy of the VMID succeeded.
func (v *vm) awaitEarlierDestroy(ctx context.Context) (bool, error) {
	tasks, err := v.api.Destroys(ctx, v.at)
	if err != nil || len(tasks) == 0 {
		return false, err
	}
	err = v.awaitDestroy(ctx, tasks[0])
	if _, failed := errors.AsType[*pve.TaskError](err); failed || isForgotten(err) {
		return false, nil
	}
	return err == nil, err
}

func (v *vm) awaitDestroy(ctx context.Context, task pve.UPID) error {
	if err := v.await(ctx, task); err != nil {
		return err
	}
	// A disk that could not be freed shows nowhere but here.
	log := v.taskLog(ctx, task)
	v.disksAccounted = len(log) > 0
	for _, line := range log {
		if _, rest, ok := strings.Cut(line, "Could not remove disk '"); ok {
			volume, _, _ := strings.Cut(rest, "'")
			v.log.Warn("VM was destroyed, but one of its disks is left", "machine", v.owner.MachineID, "vmid", v.at.ID,
				"cause", line, "remedy", fmt.Sprintf("as root on %s: pvesm free %s", v.at.Node, volume))
		}
	}
	return nil
}
