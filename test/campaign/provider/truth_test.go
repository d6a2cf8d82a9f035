package campaign

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drover/internal/provider"
	"drover/internal/pve"
	"drover/internal/pve/sim"
)

// ends has the states in which each transition under way may end well.
var ends = map[provider.State]provider.State{
	provider.Creating: provider.Idle, provider.Configuring: provider.Configured, provider.Draining: provider.Idle, provider.Deleting: provider.Speculative,
}

func isMoving(m *provider.Machine) bool { return ends[m.State] != "" }

// observe holds what the provider lists against what it said before and against the cluster. A dead one says nothing.
func (r *run) observe() (alive bool) {
	machines := r.machines()
	if r.process.dead() {
		return false
	}
	listed := map[string]bool{}
	for _, m := range machines {
		listed[m.ID] = true
		r.see(m)
	}
	for id, a := range r.ledger {
		if listed[id] || a.retired {
			continue
		}
		a.retired = true
		r.count("slots healed")
		// A failure may have been saved just before a kill, and its retention have passed since.
		if a.shown.State != provider.Failed && (!isMoving(a.shown) || a.shownBy == r.process) {
			r.violatef("acknowledgement lost: %s was %s, and is no longer listed", id, a.shown.State)
		}
		r.checkVMs(id, 0)
	}
	if len(machines) != slotsPerZone*len(zones) {
		r.violatef("wrong quota: %d machines are listed", len(machines))
	}
	return true
}

func (r *run) see(m *provider.Machine) {
	a := r.ledger[m.ID]
	if a == nil {
		a = &account{shown: &provider.Machine{State: provider.Speculative}}
		r.ledger[m.ID] = a
	}
	before := a.shown
	if a.retired {
		a.retired = false
		r.violatef("false state: the retired id %s is back, as %s", m.ID, m.State)
	}
	if err := a.explain(m); err != nil {
		r.violatef("acknowledgement lost: %s went from %s (%s) to %s (%s): %v", m.ID, before.State, before.Last.ID, m.State, m.Last.ID, err)
	}
	a.shown, a.shownBy = m, r.process
	if m.Last.ID != before.Last.ID {
		a.doubtful = nil
	}
	if m.State != before.State || m.Last.ID != before.Last.ID {
		r.notef("SHOWN %s %s %s %s", m.ID, m.State, m.Ref, m.LastError)
		r.count("shown " + string(m.State))
		r.checkState(a, m)
	}
}

// explain returns an error unless the machine follows from what was shown and asked before.
func (a *account) explain(m *provider.Machine) error {
	before := a.shown
	bound := m.State == provider.Configuring || m.State == provider.Configured || m.State == provider.Draining
	switch {
	case before.State == provider.Failed && m.State != provider.Failed:
		return errors.New("FAILED is final")
	case m.Last.ID == before.Last.ID:
		if m.State != before.State && (!isMoving(before) || m.State != ends[before.State] && m.State != provider.Failed) {
			return errors.New("its operation cannot do that")
		}
	case isLossReport(m):
	case isMoving(before):
		return errors.New("its operation never ended")
	case !slices.ContainsFunc(a.doubtful, func(req provider.Request) bool {
		return req.Kind == m.Last.Kind && (req.Kind != provider.Configure || req.Cluster == m.Cluster && maps.Equal(req.Metadata, m.Metadata))
	}):
		return errors.New("nobody asked for that")
	case m.Last.Kind == provider.Configure:
		return nil
	}
	if bound && (m.Cluster != before.Cluster || !maps.Equal(m.Metadata, before.Metadata)) {
		return fmt.Errorf("its binding is %q %v, and was %q %v", m.Cluster, m.Metadata, before.Cluster, before.Metadata)
	}
	return nil
}

// isLossReport says that the provider itself began the transition, because the VM has vanished.
func isLossReport(m *provider.Machine) bool { return m.Last.Stage == "reporting_loss" }

// checkState holds a state that has just been reached against the cluster.
func (r *run) checkState(a *account, m *provider.Machine) {
	at, _ := pve.ParseVM(m.Ref)
	vm, _ := r.cluster.VM(at.ID)
	falsef := func(format string, args ...any) {
		r.violatef("false state: %s is %s, but %s", m.ID, m.State, fmt.Sprintf(format, args...))
	}
	switch {
	case m.State == provider.Failed:
		r.report(m.LastError)
		if m.LastError == "" {
			falsef("it gives no reason")
		}
		return
	case isLossReport(m) && bears(vm, m.ID):
		falsef("its VM has not vanished")
		return
	case isMoving(m):
		return
	case m.State == provider.Speculative:
		a.guest = nil
		r.checkVMs(m.ID, 0)
		return
	}
	r.checkVMs(m.ID, at.ID)
	g, started := r.cluster.Guest(at.ID).(*guest)
	if !bears(vm, m.ID) || !started {
		if a.guest = nil; !r.others.wasRemoved(at.ID) {
			falsef("it has no VM that ever ran at %q", m.Ref)
		}
		return
	}
	node, same := g.Node(), g == a.guest
	switch {
	case vm.Config["cores"] != "2" || vm.Config["memory"] != "1024" || !strings.Contains(vm.Config["scsi0"], "size=20G"):
		falsef("its VM has the wrong size: %v", vm.Config)
	case m.State == provider.Configured && !strings.Contains(g.hooks(), "done "+m.Metadata["request"]+"\n"):
		falsef("its hook has not succeeded")
	case m.State == provider.Configured && (node.NotReady != "" || node.Cordoned):
		falsef("its node takes no pods: %+v", node)
	case m.State == provider.Configured:
		a.resets = node.Resets
		r.schedulePod(g)
	case len(node.Pods) > 0 || m.Cluster != "":
		falsef("it serves a cluster")
	case (m.Last.Kind == provider.Create || r.setup.Reimage) && g.hooks() != "":
		falsef("its VM has been used before")
	case m.Last.Kind == provider.Drain && same && node.Resets == a.resets:
		falsef("it has not left its cluster")
	}
	a.guest = g
}

func bears(vm sim.VM, machineID string) bool {
	return strings.Contains(vm.Config["description"], "machine_id="+machineID+" ")
}

// checkVMs finds the VMs of a machine other than the one that it should have.
func (r *run) checkVMs(machineID string, vmid int) {
	for _, vm := range r.cluster.VMs() {
		// A Create that timed out leaves its spare to be removed apart, which a dead node can hold up. The end shows that it was.
		pending := r.ledger[machineID].retired && r.isSpareOnRecord(vm)
		if bears(vm, machineID) && vm.VMID != vmid && !r.isReportedLeftover(vm) && !pending {
			r.violatef("VM leaked or doubled: %s has %s", machineID, describe(vm))
		}
	}
}

func (r *run) isSpareOnRecord(vm sim.VM) (found bool) {
	_ = r.disk.Scan("spare/", func(_ string, value []byte) error { // memory never fails
		var spare struct {
			CreatedBy string `json:"created_by"`
		}
		found = found || json.Unmarshal(value, &spare) == nil && strings.Contains(vm.Config["description"], "operation_id="+spare.CreatedBy)
		return nil
	})
	return found
}

// isReportedLeftover says that the token cannot remove the VM, and that the provider has said how root can.
func (r *run) isReportedLeftover(vm sim.VM) bool {
	lock := vm.Config["lock"]
	beyondToken := lock == "clone" || lock == "destroyed" || r.setup.PoolToken && vm.Pool == ""
	return beyondToken && !r.others.isStranger(vm.VMID) && r.reported(r.lastClone(vm.VMID), fmt.Sprintf("qm destroy %d ", vm.VMID))
}

// lastClone is when the latest clone that made something at the VMID began. Older reports are about something else.
func (r *run) lastClone(vmid int) (began time.Time) {
	for _, task := range r.cluster.Tasks() {
		var seconds int64
		if task.Type == "qmclone" && task.VMID == vmid && !strings.Contains(task.ExitStatus, "exists") {
			_, _ = fmt.Sscanf(strings.Split(task.UPID, ":")[4], "%X", &seconds) // the simulator wrote it
			began = time.Unix(seconds, 0)
		}
	}
	return began
}
