package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

func (c *Cluster) haManaged(vmid int) bool { return c.ha[vmid] != "" && c.ha[vmid] != "ignored" }

// requestHA files a state, which the HA manager brings about after a while.
func (c *Cluster) requestHA(vmid int, state string) {
	if state == "enabled" {
		state = "started"
	}
	c.ha[vmid] = state
	c.spawn(func() {
		for c.sleep(c.ctx, max(c.lat.HA, time.Millisecond)) == nil && c.haManaged(vmid) {
			v := c.vms[vmid]
			if c.withLock(c.ctx, c.vmLock(v.node, vmid), func() error { return c.enforceHA(v) }) == nil {
				return
			}
		}
	})
}

func (c *Cluster) enforceHA(v *vm) error {
	switch wanted := c.ha[v.id] == "started"; {
	case !c.haManaged(v.id) || c.vms[v.id] != v || wanted == v.running:
		return nil
	case v.checkLock() != nil:
		return v.checkLock()
	case wanted:
		return c.powerOn(v)
	}
	c.powerOff(v)
	return nil
}

func (r *call) resourceID() int { return atoi(strings.TrimPrefix(r.args.str("sid"), "vm:")) }

func (c *Cluster) haRow(vmid int) object {
	return object{"sid": fmt.Sprintf("vm:%d", vmid), "type": "vm", "state": c.ha[vmid]}
}

func (r *call) listHA() (any, error) { return each(slices.Sorted(maps.Keys(r.ha)), r.haRow), nil }

func (r *call) readHA() (any, error) {
	if r.ha[r.resourceID()] == "" {
		return nil, fail("no such resource '%s'", r.args.str("sid"))
	}
	return r.haRow(r.resourceID()), nil
}

func (r *call) createHA() (any, error) {
	vmid := r.resourceID()
	if r.vms[vmid] == nil {
		return nil, fail("unable to add resource '%s': VM %d does not exist", r.args.str("sid"), vmid)
	}
	if r.ha[vmid] != "" {
		return nil, fail("create resource failed: resource ID 'vm:%d' already defined", vmid)
	}
	r.requestHA(vmid, cmp.Or(r.args.str("state"), "started"))
	return nil, nil
}

func (r *call) updateHA() (any, error) {
	_, err := r.readHA()
	if err == nil && r.args.has("state") {
		r.requestHA(r.resourceID(), r.args.str("state"))
	}
	return nil, err
}

func (r *call) deleteHA() (any, error) {
	_, err := r.readHA()
	delete(r.ha, r.resourceID())
	return nil, err
}
