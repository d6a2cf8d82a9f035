package sim

import (
	"cmp"
	"maps"
	"slices"
)

// pool is a resource pool. Each VM says itself which pool it is in.
type pool struct {
	comment  string
	storages []string
}

func (r *call) poolRow(name string) object {
	row := object{"poolid": name}
	row.setIf("comment", r.pools[name].comment)
	return row
}

func (r *call) listPools() (any, error) {
	if r.args.has("poolid") {
		row, err := r.poolWithMembers()
		return []object{row}, err
	}
	hidden := func(name string) bool { return !r.may("/pool/"+name, "Pool.Audit") }
	return each(slices.DeleteFunc(slices.Sorted(maps.Keys(r.pools)), hidden), r.poolRow), nil
}

func (r *call) readPool() (any, error) { return r.poolWithMembers() }

func (r *call) poolWithMembers() (object, error) {
	name := r.args.str("poolid")
	if err := r.require("/pool/"+name, "Pool.Audit"); err != nil {
		return nil, err
	}
	if r.pools[name] == nil {
		return nil, fail("pool '%s' does not exist", name)
	}
	r.refreshBroadcasts()
	var members []object
	for _, v := range r.sortedVMs() {
		if v.pool == name {
			members = append(members, r.guestRow(v))
		}
	}
	for _, storage := range r.pools[name].storages {
		members = append(members, r.storageRow(r.storage(storage), r.here))
	}
	row := r.poolRow(name)
	row["members"] = slices.DeleteFunc(members, func(m object) bool { return r.args.has("type") && m["type"] != r.args.str("type") })
	return row, nil
}

func (r *call) createPool() (any, error) {
	name := r.args.str("poolid")
	if r.pools[name] != nil {
		return nil, fail("create pool failed: pool '%s' already exists", name)
	}
	r.pools[name] = &pool{comment: r.args.str("comment")}
	return nil, nil
}

func (r *call) updatePool() (any, error) {
	name, remove := r.args.str("poolid"), r.args.on("delete")
	p := r.pools[name]
	if p == nil {
		return nil, fail("update pools failed: pool '%s' does not exist", name)
	}
	if err := r.checkMembers(name, remove); err != nil {
		return nil, err
	}
	if remove {
		name = ""
	}
	for _, id := range r.args.list("vms") {
		r.vms[atoi(id)].pool = name
	}
	for _, storage := range r.args.list("storage") {
		p.storages = slices.DeleteFunc(p.storages, func(s string) bool { return s == storage })
		if !remove {
			p.storages = append(p.storages, storage)
		}
	}
	p.comment = cmp.Or(r.args.str("comment"), p.comment)
	return nil, nil
}

func (r *call) checkMembers(name string, remove bool) error {
	for _, id := range r.args.list("vms") {
		if err := r.require("/vms/"+id, "Permissions.Modify", "VM.Allocate"); err != nil {
			return err
		}
		switch v := r.vms[atoi(id)]; {
		case v == nil:
			return fail("update pools failed: no such VMID '%s'", id)
		case remove && v.pool != name:
			return fail("update pools failed: VM %s is not a pool member", id)
		case !remove && v.pool == name:
			return fail("update pools failed: VM %s is already a pool member", id)
		case !remove && v.pool != "" && !r.args.on("allow-move"):
			return fail("update pools failed: VM %s belongs already to pool '%s' and 'allow-move' is not set", id, v.pool)
		}
	}
	for _, storage := range r.args.list("storage") {
		if err := r.require("/storage/"+storage, "Permissions.Modify", "Datastore.Allocate"); err != nil {
			return err
		}
		if r.storage(storage) == nil {
			return fail("update pools failed: no such storage '%s'", storage)
		}
	}
	return nil
}

func (r *call) deletePool() (any, error) {
	name := r.args.str("poolid")
	p := r.pools[name]
	if p == nil {
		return nil, fail("delete pool failed: pool '%s' does not exist", name)
	}
	if len(p.storages) > 0 || slices.ContainsFunc(r.sortedVMs(), func(v *vm) bool { return v.pool == name }) {
		return nil, fail("delete pool failed: pool '%s' is not empty", name)
	}
	delete(r.pools, name)
	maps.DeleteFunc(r.access.acl, func(key aclKey, _ map[string]bool) bool { return key.path == "/pool/"+name })
	return nil, nil
}
