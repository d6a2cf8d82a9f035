package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// CloneVM implements provider.Backend.
func (b *Backend) CloneVM(ctx context.Context, op *provider.Operation) error {
	c, err := b.resumeCloning(op)
	if err != nil {
		return err
	}
	defer c.release()
	if err := b.retry(ctx, "clone onto "+op.Zone, func() error { return c.attempt(ctx) }); err != nil {
		return err
	}

	vm := c.vm
	prepare := func(config pve.VMConfig) error {
		if err := vm.size(ctx, config, op.Type); err != nil {
			return err
		}
		return vm.start(ctx)
	}
	// The look that ended the clone serves for a first try.
	if err := prepare(c.seen); err != nil {
		b.log.Info("retrying", "step", "prepare VM "+vm.at.String(), "err", err)
		if err := vm.do(ctx, "prepare", prepare); err != nil {
			return err
		}
	}
	if err := b.config.Guest.WaitForCommands(ctx, &guest{vm: vm}); err != nil {
		return err
	}
	if err := vm.mark(ctx, backend.Use{State: backend.Free}); err != nil {
		return err
	}
	return c.save(taskCloned)
}

// size gives a clone its tags and the instance type's capacity, whatever it inherited.
func (v *vm) size(ctx context.Context, config pve.VMConfig, want provider.InstanceType) error {
	var change pve.ConfigChange
	if config.Sockets != 1 || config.Cores != want.VCPU || config.MemoryMiB != want.MemoryMiB {
		change.Sockets, change.Cores, change.MemoryMiB = 1, want.VCPU, want.MemoryMiB
	}
	// Deleting the key would not do: Proxmox holds the new memory against the old balloon.
	if config.BalloonMiB != 0 && config.BalloonMiB != want.MemoryMiB {
		change.BalloonMiB = want.MemoryMiB
	}
	if tags := withFleetTags(config.Tags, v.owner.MachineID); len(tags) > len(config.Tags) {
		change.Tags = strings.Join(tags, ";")
	}
	if !config.AgentEnabled {
		change.Agent = "1"
	}
	var unwanted []string
	if config.VCPUs != 0 {
		unwanted = append(unwanted, "vcpus")
	}
	if config.Protected {
		unwanted = append(unwanted, "protection")
	}
	change.Delete = strings.Join(unwanted, ",")

	if change != (pve.ConfigChange{}) {
		change.Digest = config.Digest
		if err := v.api.SetConfig(ctx, v.at, change); err != nil {
			return err
		}
	}
	return v.growDisk(ctx, config, want.DiskGiB)
}

func (v *vm) growDisk(ctx context.Context, config pve.VMConfig, gib int) error {
	disk, ok := config.BootDisk()
	if disk.Bytes >= int64(gib)<<30 {
		return nil
	}
	if !ok {
		return backend.Final(errors.New("disk_gib is set, but the template has no boot disk to grow"))
	}
	task, err := v.api.Resize(ctx, v.at, disk.Key, gib)
	if err != nil {
		return err
	}
	return v.await(ctx, task)
}

// attempt takes the clone one try further. It returns nil once the VM exists, complete and unlocked.
func (c *cloning) attempt(ctx context.Context) error {
	if c.vm != nil {
		if done, err := c.resolve(ctx); done || err != nil {
			return err
		}
	}
	template := templateFor(c.op.Type, c.op.Zone)
	src, err := c.source(ctx, template)
	if err != nil {
		return err
	}
	if err := src.reaches(c.op.Zone); err != nil {
		c.sources.forget(template)
		return backend.Final(err)
	}
	listing, err := c.lastListing(ctx)
	if err != nil {
		return err
	}
	disk, _ := src.config.BootDisk()
	storage := cmp.Or(c.config.Storage, disk.Storage)
	leave, err := c.awaitTurn(ctx, src, listing.storageLock(src.at.Node, storage))
	if err != nil {
		return fmt.Errorf("wait for other clones on storage %s (see --proxmox-parallel-clones): %w", storage, err)
	}
	defer leave()

	failure := c.send(ctx, src)
	if failure == nil {
		var done bool
		if done, err = c.resolve(ctx); done || err != nil {
			return err
		}
		failure = cmp.Or(c.failure, error(passing{errors.New("the clone left no VM")}))
	}
	if isCollision(failure) {
		return passing{failure}
	}
	if !pve.IsTransient(failure) || pve.IsNodeDown(failure) {
		// The template may have moved or changed.
		c.sources.forget(template)
	}
	return failure
}

// awaitTurn admits fewer linked clones than full ones. A linked clone does all its work under the storage's lock, so
// one at work and one waiting keep the storage busy. More only slow each other, and time out on the lock.
func (c *cloning) awaitTurn(ctx context.Context, src source, lock string) (leave func(), err error) {
	if c.isFullClone(src) {
		return c.clones.enter(ctx, lock)
	}
	leaveLinks, err := c.links.enter(ctx, lock)
	if err != nil {
		return nil, err
	}
	leaveClones, err := c.clones.enter(ctx, lock)
	if err != nil {
		leaveLinks()
		return nil, err
	}
	return func() { leaveClones(); leaveLinks() }, nil
}

// send asks for the clone. It returns nil if one may have begun.
func (c *cloning) send(ctx context.Context, src source) error {
	if c.vm == nil {
		id, err := c.reserveVMID(ctx)
		if err != nil {
			return err
		}
		c.vm = &vm{Backend: c.Backend, owner: c.op.VM, at: pve.VM{Node: c.op.Zone, ID: id}}
	}
	c.vm.at.Node = c.op.Zone
	if err := c.save(""); err != nil {
		return err
	}
	settings := c.config
	task, err := c.api.Clone(ctx, src.at, pve.Clone{
		NewID:       c.vm.at.ID,
		Name:        vmName(c.op.Type.Name, c.op.VM.MachineID),
		Description: newDescription(c.op.VM, c.vm.at.ID),
		Full:        c.isFullClone(src),
		Target:      c.op.Zone,
		Pool:        settings.Pool,
		Storage:     settings.Storage,
	})
	c.failure = err
	switch {
	case err == nil:
		return c.save(string(task))
	case pve.MayHaveRun(err):
		c.untracked = true
	case !isCollision(err):
		return err
	}
	return nil
}

// resolve waits out the clone that was asked for. It returns false if another is needed.
func (c *cloning) resolve(ctx context.Context) (done bool, err error) {
	outcome, err := c.settle(ctx)
	switch {
	case err != nil:
		return false, err
	case outcome == cloned:
		c.vmids.note(c.vm.at.ID, true)
		return true, c.save(taskCloned)
	case outcome == broken:
		return false, c.vm.destroy(ctx, c.op)
	case outcome == lost:
		c.vmids.note(c.vm.at.ID, true)
		c.release()
		return false, save(c.op, provider.Progress{})
	}
	// The next clone takes the same VMID, so that a request which is still on its way cannot make a second VM.
	return false, nil
}
