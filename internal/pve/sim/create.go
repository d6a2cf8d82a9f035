package sim

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
)

func (r *call) create() (any, error) {
	changes, path := r.configArgs(), vmPath(r.vmid)
	if r.args.has("pool") && !r.may(path, "VM.Allocate") {
		path = "/pool/" + r.args.str("pool")
	}
	err := cmp.Or(r.checkPool(), r.mayAllocate(r.args.str("vmid")), r.mayChange(path, changes), r.checkTags("", changes["tags"]))
	if err != nil {
		return nil, err
	}
	if other := r.vms[r.vmid]; other != nil {
		return nil, fail("unable to create VM %[1]d - VM %[1]d already exists on node '%[2]s'", r.vmid, other.node)
	}
	v := &vm{id: r.vmid, node: r.here.name, config: config{"lock": "create"}}
	r.vms[v.id] = v
	return r.fork("qmcreate", func(t *task) error {
		err := t.work(t.lat.Allocate)
		if t.killed() {
			return err
		}
		if err == nil {
			err = t.furnish(v, changes)
		}
		if err != nil {
			t.removeVM(v)
			return fail("unable to create VM %d - %v", v.id, err)
		}
		v.pool = t.args.str("pool")
		if t.args.on("start") {
			return t.withLock(t.life, t.vmLock(v.node, v.id), t.runStart)
		}
		return nil
	}).upid, nil
}

// furnish gives a new VM its config and disks, or nothing.
func (c *Cluster) furnish(v *vm, wanted config) error {
	v.config = config{"smbios1": "uuid=" + newUUID(), "vmgenid": newUUID()}
	if err := c.apply(v, wanted); err != nil {
		for _, volume := range c.ownVolumes(v) {
			delete(c.volumes, volume.key())
		}
		return err
	}
	if v.config.template() {
		c.convertToTemplate(v)
	}
	return nil
}

func (c *Cluster) convertToTemplate(v *vm) {
	v.config["template"] = "1"
	for _, d := range v.config.disks() {
		volume := c.volumeOf(d, v.node)
		_, number, own := strings.Cut(d.volume, fmt.Sprintf("vm-%d-disk-", v.id))
		if volume != nil && own && !d.fresh() && c.storage(d.storage).links() {
			delete(c.volumes, volume.key())
			volume.ID = fmt.Sprintf("%s:base-%d-disk-%s", d.storage, v.id, number)
			c.volumes[volume.key()] = volume
			v.config[d.key] = d.on(volume)
		}
	}
}

func (r *call) makeTemplate() (any, error) {
	check := func() (*vm, error) {
		switch v, err := r.loadUnlockedVM(); {
		case err != nil:
			return nil, err
		case v.config.template():
			return nil, fail("you can't convert a template to a template")
		case v.running:
			return nil, fail("you can't convert a VM to template if VM is running")
		default:
			return v, nil
		}
	}
	if _, err := check(); err != nil {
		return nil, err
	}
	return r.forkLocked("qmtemplate", func(t *task) error {
		if err := t.work(t.lat.Allocate); err != nil {
			return err
		}
		v, err := check()
		if err == nil {
			t.convertToTemplate(v)
		}
		return err
	}).upid, nil
}

func (c *Cluster) addTemplate(t Template) error {
	storage := cmp.Or(t.Storage, SharedStorage)
	spec := VM{VMID: t.VMID, Node: t.Node, Config: config{
		"template": "1", "name": fmt.Sprintf("template-%d", t.VMID), "agent": "enabled=1", "ostype": "l26",
		"cores": "1", "sockets": "1", "memory": "1024", "boot": "order=scsi0", "scsihw": "virtio-scsi-single",
		"scsi0": storage + ":10", "ide2": storage + ":cloudinit", "net0": "virtio,bridge=vmbr0", "ipconfig0": "ip=dhcp",
	}.merged(t.Config)}
	if !t.NoPool {
		spec.Pool = c.cfg.Pool
	}
	return c.addVM(spec)
}

// AddVM makes a VM or container at once, as somebody else might have. It reads VMID, Node (the first by default),
// Pool, Container, Running and Config, in which "STORAGE:GiB" makes a disk.
func (c *Cluster) AddVM(spec VM) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.addVM(spec)
}

func (c *Cluster) addVM(spec VM) error {
	v := &vm{id: spec.VMID, node: cmp.Or(spec.Node, c.nodes[0].name), pool: spec.Pool, container: spec.Container}
	switch complaint := vmidField.complaint([]string{fmt.Sprint(v.id)}); {
	case complaint != "":
		return fmt.Errorf("VMID %d: %s", v.id, complaint)
	case c.vms[v.id] != nil:
		return fail("VM %d already exists", v.id)
	case c.node(v.node) == nil:
		return fail("no such cluster node '%s'", v.node)
	case v.pool != "" && c.pools[v.pool] == nil:
		return fail("pool '%s' does not exist", v.pool)
	}
	if err := c.furnish(v, maps.Clone(spec.Config)); err != nil {
		return err
	}
	c.vms[v.id] = v
	if spec.Running {
		return c.powerOn(v)
	}
	return nil
}
