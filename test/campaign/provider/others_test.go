package campaign

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"drover/internal/pve/sim"
)

const (
	firstVMID = 100
	// blindSpot is the longest that a look at a VM and the write that follows it can be apart. Proxmox's stop, destroy
	// and exec name only a VMID, so no client can help it if that changes hands in between.
	blindSpot    = 45 * time.Second
	maxStrangers = 8
)

var vmPath = regexp.MustCompile(`/qemu/(\d+)`)

// others are the cluster's other users, who make VMs of their own and remove the provider's.
type others struct {
	*journal
	cluster *sim.Cluster

	mu        sync.Mutex
	strangers map[int]sim.VM
	// removed has the VMIDs of the VMs that were removed by hand.
	removed     map[int]bool
	lastCall    map[int]time.Time
	unavailable map[int]time.Time
}

func newOthers(cluster *sim.Cluster, j *journal) *others {
	return &others{
		journal: j, cluster: cluster,
		strangers: map[int]sim.VM{}, removed: map[int]bool{}, lastCall: map[int]time.Time{}, unavailable: map[int]time.Time{},
	}
}

func (o *others) noteCall(req *http.Request, writes bool) {
	match := vmPath.FindStringSubmatch(req.URL.Path)
	if match == nil {
		return
	}
	vmid, _ := strconv.Atoi(match[1])
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastCall[vmid] = time.Now()
	if _, foreign := o.strangers[vmid]; foreign && writes {
		o.violatef("foreign VM touched: %s %s", req.Method, req.URL.Path)
	}
}

// reserve keeps strangers off a VMID while a write to it is held up.
func (o *others) reserve(vmid int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unavailable[vmid] = time.Now().Add(blindSpot)
}

// take makes a stranger's guest, if the VMID is free.
func (o *others) take(vmid int, d dice) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, used := o.cluster.VM(vmid); used || len(o.strangers) == maxStrangers || time.Now().Before(o.unavailable[vmid]) {
		return false
	}
	spec := sim.VM{
		VMID: vmid, Node: pick(d, o.cluster.Nodes()...), Pool: pick(d, "", o.cluster.Pool()), Running: d.chance(0.6),
		Config: map[string]string{"name": "payroll", "agent": "1", "scsi0": sim.SharedStorage + ":1"},
	}
	switch d.IntN(4) {
	case 0:
		spec.Container, spec.Config = true, nil
	case 1:
		spec.Config["name"], spec.Config["tags"] = "bigfleet-small-rival", "bigfleet"
		spec.Config["description"] = "BigFleet managed VM. machine_id=rival/OnDemand/small/pve1/000 operation_id=op-1"
	}
	if o.cluster.AddVM(spec) != nil {
		return false
	}
	if g, ok := o.cluster.Guest(vmid).(*guest); ok {
		g.foreign.Store(true)
	}
	vm, _ := o.cluster.VM(vmid)
	o.strangers[vmid] = vm
	return true
}

func (o *others) isStranger(vmid int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, foreign := o.strangers[vmid]
	return foreign
}

// remove destroys one of the provider's finished VMs behind its back.
func (o *others) remove(vmid int) bool {
	vm, exists := o.cluster.VM(vmid)
	g, started := o.cluster.Guest(vmid).(*guest)
	if !exists || !started || vm.Config["lock"] != "" || o.isStranger(vmid) || isBusy(o.cluster, vmid) {
		return false
	}
	g.excused.Store(true)
	o.mu.Lock()
	o.removed[vmid], o.unavailable[vmid] = true, o.lastCall[vmid].Add(blindSpot)
	o.mu.Unlock()
	return o.cluster.RemoveVM(vmid) == nil
}

func (o *others) wasRemoved(vmid int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.removed[vmid]
}

// reveal follows the manual for a VM that was removed by hand, and whose VMID went to a guest that the token cannot see.
func (o *others) reveal() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for vmid := range o.strangers {
		if o.removed[vmid] {
			_ = o.cluster.SetPool(vmid, o.cluster.Pool()) // checkUntouched reports one that has gone
		}
	}
}

func (o *others) checkUntouched() {
	o.mu.Lock()
	defer o.mu.Unlock()
	volumes := map[string]bool{}
	for _, volume := range o.cluster.Volumes() {
		volumes[volume.ID] = true
	}
	for vmid, before := range o.strangers {
		after, exists := o.cluster.VM(vmid)
		disk, _, _ := strings.Cut(before.Config["scsi0"], ",")
		if !exists || !maps.Equal(before.Config, after.Config) || after.Running && !before.Running || disk != "" && !volumes[disk] {
			o.violatef("foreign VM touched: it was %v, and is %v", before, after)
		}
	}
}

func isBusy(cluster *sim.Cluster, vmid int) bool {
	for _, task := range cluster.Tasks() {
		if task.VMID == vmid && task.ExitStatus == "" {
			return true
		}
	}
	return false
}

func describe(vm sim.VM) string {
	return fmt.Sprintf("%s/%d (pool %q, lock %q, %q)", vm.Node, vm.VMID, vm.Pool, vm.Config["lock"], vm.Config["description"])
}
