package sim

func (r *call) migrate() (any, error) {
	target := r.args.str("target")
	if target == r.here.name {
		return nil, badParam("target", "target is local node.")
	}
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	if err := r.checkMigration(v, target); err != nil {
		return nil, err
	}
	if v.running && !r.args.on("online") {
		return nil, fail("can't migrate running VM without --online")
	}
	if r.haManaged(v.id) {
		return r.fork("hamigrate", func(t *task) error {
			t.logf("Requesting HA migration for VM %d to node %s", v.id, target)
			if err := t.work(0); err != nil {
				return err
			}
			t.spawn(func() {
				if t.sleep(t.ctx, t.lat.HA) == nil {
					_ = t.moveSlowly(v, target) // as in Proxmox, the caller never hears of a failure
				}
			})
			return nil
		}).upid, nil
	}
	return r.fork("qmigrate", func(t *task) error {
		t.logf("starting migration of VM %d to node '%s'", v.id, target)
		for _, volume := range t.ownVolumes(v) {
			if volume.Node != "" && v.running && !t.args.on("with-local-disks") {
				t.logf("ERROR: can't live migrate attached local disks without with-local-disks option")
				return fail("migration aborted")
			}
		}
		return t.move(v, target, func() error { return t.work(t.lat.Migrate) })
	}).upid, nil
}

func (c *Cluster) checkMigration(v *vm, target string) error {
	switch n := c.node(target); {
	case n == nil:
		return fail("no such cluster node '%s'", target)
	case n.down.Load():
		return fail("target node '%s' is not online", target)
	}
	for _, d := range v.config.disks() {
		if _, err := c.usableStorage(d.storage, target); err != nil {
			return err
		}
		if volume := c.volumeOf(d, v.node); volume != nil && volume.Node != "" && volume.Base != "" {
			return fail("can't migrate '%s' as it's a clone of '%s'", volume.ID, volume.Base)
		}
	}
	return v.checkLock()
}

// move holds "lock: migrate" during the transfer, and then moves the config and the local volumes.
func (c *Cluster) move(v *vm, target string, transfer func() error) error {
	err := c.withLock(c.ctx, c.vmLock(v.node, v.id), func() error {
		if c.vms[v.id] != v {
			return noSuchVM(v.id)
		}
		return c.checkMigration(v, target)
	})
	if err != nil {
		return err
	}
	v.config["lock"] = "migrate"
	defer func() { delete(v.config, "lock") }()
	if err := transfer(); err != nil {
		return err
	}
	for _, volume := range c.ownVolumes(v) {
		if volume.Node != "" {
			delete(c.volumes, volume.key())
			volume.Node = target
			c.volumes[volume.key()] = volume
		}
	}
	v.node = target
	return nil
}

func (c *Cluster) moveSlowly(v *vm, target string) error {
	return c.move(v, target, func() error { return c.sleep(c.ctx, c.lat.Migrate) })
}
