package sim

import (
	"context"
	"maps"
	"strings"
)

func (r *call) destroy() (any, error) {
	if err := r.refuseSkiplock(); err != nil {
		return nil, err
	}
	if _, err := r.checkDestroy(); err != nil {
		return nil, err
	}
	return r.forkLocked("qmdestroy", (*task).runDestroy).upid, nil
}

func (r *call) checkDestroy() (*vm, error) {
	switch v, err := r.loadVM(); {
	case err != nil:
		return nil, err
	case v.config["protection"] == "1":
		return nil, fail("can't remove VM %d - protection mode enabled", v.id)
	case r.ha[v.id] != "" && !r.args.on("purge"):
		return nil, fail("unable to remove VM %d - used in HA resources and purge parameter not set.", v.id)
	case v.running:
		return nil, fail("VM %d is running - destroy failed", v.id)
	default:
		return v, nil
	}
}

func (t *task) runDestroy() error {
	v, err := t.checkDestroy()
	if err != nil {
		return err
	}
	if err := v.checkLock(); err != nil && v.config["lock"] != "suspended" {
		return err
	}
	volumes := t.ownVolumes(v)
	for _, volume := range volumes {
		if v.config.template() && t.hasLinkedClones(volume) {
			return fail("base volume '%s' is still in use by linked cloned", volume.ID)
		}
	}
	if err := t.work(0); err != nil {
		return err
	}
	if t.args.on("destroy-unreferenced-disks") {
		volumes = t.volumesNamedFor(v)
	}
	for _, volume := range volumes {
		switch err := t.free(t.life, volume); {
		case t.life.Err() != nil:
			return context.Cause(t.life)
		case err != nil && t.cfg.Version == 8:
			t.logf("Could not remove disk '%s', check manually: %v", volume.ID, err)
		case err != nil:
			t.warnf("Could not remove disk '%s', check manually: %v", volume.ID, err)
		}
	}
	v.config, v.pending = config{"lock": "destroyed"}, nil
	if err := t.sleep(t.life, t.lat.TaskStart); err != nil {
		return err
	}
	t.removeVM(v)
	return nil
}

// ownVolumes returns the VM's volumes that its config names.
func (c *Cluster) ownVolumes(v *vm) (own []*Volume) {
	for _, d := range v.config.disks() {
		if volume := c.volumeOf(d, v.node); volume != nil && volume.Owner == v.id {
			own = append(own, volume)
		}
	}
	return own
}

// volumesNamedFor also finds those that an earlier holder of the VMID left behind.
func (c *Cluster) volumesNamedFor(v *vm) (all []*Volume) {
	for _, volume := range c.volumes {
		if volume.Owner == v.id && (volume.Node == "" || volume.Node == v.node) {
			all = append(all, volume)
		}
	}
	return all
}

func (c *Cluster) hasLinkedClones(base *Volume) bool {
	for _, volume := range c.volumes {
		if volume.Base == base.ID && volume.Node == base.Node {
			return true
		}
	}
	return false
}

func (t *task) free(ctx context.Context, volume *Volume) error {
	name, _, _ := strings.Cut(volume.ID, ":")
	if err := t.occupyStorage(ctx, t.storage(name), t.here.name); err != nil {
		return err
	}
	delete(t.volumes, volume.key())
	return nil
}

// removeVM removes the config and all that refers to it, but no volume.
func (c *Cluster) removeVM(v *vm) {
	if c.vms[v.id] != v {
		return
	}
	// The guest goes first, since the next holder of the VMID may want its files.
	if g := v.guest; g != nil {
		v.guest = nil
		c.unlocked(g.Destroy)
	}
	path := vmPath(v.id)
	maps.DeleteFunc(c.access.acl, func(key aclKey, _ map[string]bool) bool { return key.path == path })
	delete(c.ha, v.id)
	delete(c.vms, v.id)
}
