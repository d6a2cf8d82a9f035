package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// datacenterOptions is datacenter.cfg.
type datacenterOptions struct {
	nextID, registeredTags, userTagAccess string
}

func (r *call) setOptions() (any, error) {
	for name, option := range map[string]*string{
		"next-id": &r.options.nextID, "registered-tags": &r.options.registeredTags, "user-tag-access": &r.options.userTagAccess,
	} {
		if r.args.has(name) || slices.Contains(r.args.list("delete"), name) {
			*option = r.args.str(name)
		}
	}
	return nil, nil
}

// checkTags refuses adding or removing a tag that the datacenter reserves.
func (r *call) checkTags(before, after string) error {
	old, next := splitList(before), splitList(after)
	for _, tag := range slices.Concat(old, next) {
		changed := slices.Contains(old, tag) != slices.Contains(next, tag)
		if changed && r.tagReserved(tag) && !r.may("/", "Sys.Modify") {
			return forbidden(fmt.Sprintf("/, Sys.Modify for modifying tag '%s'", tag))
		}
	}
	return nil
}

func (c *Cluster) tagReserved(tag string) bool {
	in := func(list string) bool { return slices.Contains(splitList(list), tag) }
	if in(c.options.registeredTags) {
		return true
	}
	listed := in(property(c.options.userTagAccess, "user-allow-list"))
	switch property(c.options.userTagAccess, "user-allow") {
	case "none":
		return true
	case "list":
		return !listed
	case "existing":
		return !listed && !slices.ContainsFunc(c.sortedVMs(), func(v *vm) bool { return in(v.config["tags"]) })
	}
	return false
}

func (r *call) nextID() (any, error) {
	if r.args.has("vmid") {
		if r.vms[r.vmid] != nil {
			return nil, badParam("vmid", "VM %d already exists", r.vmid)
		}
		return strconv.Itoa(r.vmid), nil
	}
	lower := cmp.Or(atoi(property(r.options.nextID, "lower")), 100)
	upper := cmp.Or(atoi(property(r.options.nextID, "upper")), 1000000)
	for id := lower; id < upper; id++ {
		if r.vms[id] == nil {
			return strconv.Itoa(id), nil
		}
	}
	return nil, fail("unable to get any free VMID in range [%d, %d]", lower, upper)
}

func (c *Cluster) checkQuorum() error {
	if c.noQuorum {
		return fail("cluster not ready - no quorum?")
	}
	return nil
}

func (r *call) clusterStatus() (any, error) {
	rows := []object{{"type": "cluster", "id": "cluster", "name": "sim", "nodes": len(r.nodes), "quorate": flag(!r.noQuorum), "version": 1}}
	for i, n := range r.nodes {
		rows = append(rows, object{
			"type": "node", "id": "node/" + n.name, "name": n.name, "nodeid": i + 1, "ip": "127.0.0.1",
			"online": flag(!n.down.Load()), "local": flag(n == r.here),
		})
	}
	return rows, nil
}

const repoID = "5a1d0c3e7b9f2486"

func (c *Cluster) release() (release, version string) {
	if c.cfg.Version == 8 {
		return "8.4", "8.4.14"
	}
	return "9.2", "9.2.11"
}

func (r *call) version() (any, error) {
	release, version := r.release()
	return object{"version": version, "release": release, "repoid": repoID}, nil
}
