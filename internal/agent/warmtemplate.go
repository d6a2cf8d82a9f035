package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"drover/internal/agent/identity"
	"drover/internal/host/netns"
	"drover/internal/host/qemu"
	"drover/internal/host/qga"
	"drover/internal/host/warmstate"
	"drover/internal/wait"
)

const (
	// warmDev is the one disk of a warm image and of its clones.
	warmDev         = "vda"
	templateTimeout = 15 * time.Minute
)

// template is the VM that is booted to be saved. No user's VM can have its name.
func (d *warmDriver) template(r *record[warmSpec]) *qemu.VM { return d.qemu.VM(r.ID, "_warm-"+r.ID) }

func (d *warmDriver) removeTemplate(ctx context.Context, r *record[warmSpec]) error {
	if err := d.template(r).Kill(ctx); err != nil {
		return err
	}
	return d.template(r).Remove()
}

// bootAndSave gives the guest no NIC and no seed, so cloud-init stays off and no secret can get into the state.
func (d *warmDriver) bootAndSave(ctx context.Context, r *record[warmSpec]) error {
	ctx, cancel := context.WithTimeoutCause(ctx, templateTimeout, fmt.Errorf("it took more than %s", templateTimeout))
	defer cancel()
	machine := d.template(r)
	platform, err := d.qemu.Platform()
	if err != nil {
		return err
	}
	diskPath := filepath.Join(machine.Dir(), warmDev+".qcow2")
	if err := d.catalogue.CreateDisk(ctx, r.Spec.ImageID, diskPath, 0); err != nil {
		return fmt.Errorf("make the disk: %w", err)
	}
	disk, err := d.catalogue.OpenDisk(r.Spec.ImageID, diskPath)
	if err != nil {
		return err
	}
	defer disk.Close()
	memory, err := warmstate.NewMemory(int64(r.Spec.MemoryMiB) << 20)
	if err != nil {
		return err
	}
	defer memory.Close()
	nowhere, err := netns.New()
	if err != nil {
		return err
	}
	defer nowhere.Close()

	err = machine.Start(ctx, qemu.Spec{
		Namespace: nowhere, MemoryMiB: r.Spec.MemoryMiB, CPUs: r.Spec.CPUs, UEFI: r.Spec.UEFI,
		Memory: memory, Disks: []qemu.Disk{{Dev: warmDev, Chain: disk}},
	})
	if err != nil {
		return err
	}
	if err := runWhenReady(ctx, machine, func() (identity.Command, error) { return identity.Strip(), nil }); err != nil {
		log, _ := machine.SerialLog() // it only adds to the error
		return fmt.Errorf("boot the image without a network: %w; its console ends with %q", err, log[max(0, len(log)-300):])
	}
	devices, err := machine.Save(ctx)
	if err == nil {
		err = warmstate.Write(ctx, d.stateDir(r), platform, qemu.Snapshot{Memory: memory, Devices: devices}, disk[0].File)
	}
	if err != nil {
		return fmt.Errorf("save the guest: %w", err)
	}
	return nil
}

// runWhenReady waits for the guest agent, and then makes a command and runs it. It gives up if the guest stops.
func runWhenReady(ctx context.Context, machine *qemu.VM, command func() (identity.Command, error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if status, err := machine.Wait(ctx); err == nil {
			cancel(fmt.Errorf("the guest is %s", status))
		}
	}()
	for err := machine.Agent().Ping(ctx); err != nil; err = machine.Agent().Ping(ctx) {
		if wait.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("wait for qemu-guest-agent: %w", context.Cause(ctx))
		}
	}
	c, err := command()
	if err != nil {
		return err
	}
	pid, err := machine.Agent().Exec(ctx, c.Argv, c.Stdin)
	var status qga.Status
	for err == nil && !status.Exited {
		if err = awaitEndMark(ctx, machine); err == nil {
			status, err = machine.Agent().ExecStatus(ctx, pid)
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("run a script in the guest: %.500s", cmp.Or(context.Cause(ctx), err).Error())
	case status.ExitCode != 0 || status.Signal != 0:
		return fmt.Errorf("the guest's script failed: %q", strings.TrimSpace(string(status.Stderr[max(0, len(status.Stderr)-500):])))
	}
	return nil
}

// awaitEndMark returns after a few seconds in any case, since the mark is only a hint.
func awaitEndMark(ctx context.Context, machine *qemu.VM) error {
	for deadline := time.Now().Add(4 * time.Second); time.Now().Before(deadline); {
		if err := wait.Sleep(ctx, 25*time.Millisecond); err != nil {
			return err
		}
		if log, err := machine.SerialLog(); err == nil && bytes.Contains(log, []byte(identity.EndMark)) {
			break
		}
	}
	return nil
}
