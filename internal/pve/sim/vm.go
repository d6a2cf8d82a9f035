package sim

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"time"

	"drover/internal/pve/sim/guest"
)

type vm struct {
	id        int
	node      string
	pool      string
	container bool
	config    config
	pending   config // waits for the next start; an empty value deletes its key

	running, paused bool
	started         time.Time
	pid             int
	guest           guest.Guest  // made at the first start
	agent           *Agent       // nil follows the cluster's setting
	processes       map[int]bool // the pids that the agent remembers
}

// config is the keys of a VM's configuration file.
type config map[string]string

func (c config) keys() []string { return slices.Sorted(maps.Keys(c)) }
func (c config) template() bool { return c["template"] == "1" }
func (c config) maxCPUs() int   { return cmp.Or(atoi(c["sockets"]), 1) * cmp.Or(atoi(c["cores"]), 1) }
func (c config) cpus() int      { return cmp.Or(atoi(c["vcpus"]), c.maxCPUs()) }
func (c config) memoryMiB() int { return cmp.Or(memoryMiB(c["memory"]), 512) }

func memoryMiB(value string) int {
	return atoi(cmp.Or(property(value, "current"), property(value, "")))
}

func (c config) agentEnabled() bool {
	return cmp.Or(property(c["agent"], "enabled"), property(c["agent"], "")) == "1"
}

func (c config) bootDiskBytes() int64 {
	return parseSize(property(cmp.Or(c["scsi0"], c["virtio0"], c["sata0"], c["ide0"]), "size"))
}

// merged returns the config with changes applied; an empty value deletes its key.
func (c config) merged(changes config) config {
	all := maps.Clone(c)
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

func (v *vm) digest() string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, v.config, v.pending))) // fmt sorts a map's keys
}

func (v *vm) name() string { return cmp.Or(v.config["name"], fmt.Sprintf("VM %d", v.id)) }

func (v *vm) kind() string {
	if v.container {
		return "lxc"
	}
	return "qemu"
}

func (v *vm) status() string {
	if v.running {
		return "running"
	}
	return "stopped"
}

// runState is QEMU's finer state.
func (v *vm) runState() string {
	if v.paused {
		return "paused"
	}
	return v.status()
}

func (v *vm) uptime() int {
	if !v.running {
		return 0
	}
	return int(time.Since(v.started).Seconds())
}

func (v *vm) checkLock() error {
	if reason := v.config["lock"]; reason != "" {
		return fail("VM is locked (%s)", reason)
	}
	return nil
}

func (c *Cluster) sortedVMs() []*vm {
	return slices.SortedFunc(maps.Values(c.vms), func(a, b *vm) int { return a.id - b.id })
}

// localVM returns a QEMU VM whose config is on the node that handles the call, or nil.
func (r *call) localVM(vmid int) *vm {
	if v := r.vms[vmid]; v != nil && !v.container && v.node == r.here.name {
		return v
	}
	return nil
}

func (r *call) loadVM() (*vm, error) {
	if v := r.localVM(r.vmid); v != nil {
		return v, nil
	}
	return nil, fail("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist", r.here.name, r.vmid)
}

// findVM is loadVM in the words of the calls that first ask whether the VM runs.
func (r *call) findVM() (*vm, error) {
	if v := r.localVM(r.vmid); v != nil {
		return v, nil
	}
	return nil, fail("unable to find configuration file for VM %d on node '%s'", r.vmid, r.here.name)
}

func (r *call) loadUnlockedVM() (*vm, error) {
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	return v, v.checkLock()
}

func (r *call) refuseSkiplock() error {
	if r.args.on("skiplock") {
		return badParam("skiplock", "Only root may use this option.")
	}
	return nil
}

func (v *vm) statusRow() object {
	row := object{
		"vmid": v.id, "name": v.name(), "status": v.status(), "cpus": v.config.cpus(), "uptime": v.uptime(),
		"maxmem": int64(v.config.memoryMiB()) << 20, "maxdisk": v.config.bootDiskBytes(),
		"cpu": 0, "mem": 0, "disk": 0, "netin": 0, "netout": 0,
	}
	row.setIf("lock", v.config["lock"])
	row.setIf("tags", v.config["tags"])
	if v.running {
		row["pid"] = v.pid
	}
	if v.config.template() {
		row["template"] = 1
	}
	return row
}

func (r *call) currentStatus() (any, error) {
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	row := v.statusRow()
	row["qmpstatus"], row["ha"] = v.runState(), object{"managed": 0}
	if r.haManaged(v.id) {
		row["ha"] = object{"managed": 1, "state": r.ha[v.id]}
	}
	if v.config.agentEnabled() {
		row["agent"] = 1
	}
	return row, nil
}

func (r *call) listVMs() (any, error) {
	var rows []object
	for _, v := range r.vms {
		if r.localVM(v.id) == nil || !r.may(vmPath(v.id), "VM.Audit") {
			continue
		}
		row := v.statusRow()
		if r.args.on("full") {
			row["qmpstatus"] = v.runState()
		}
		rows = append(rows, row)
	}
	return rows, nil
}
