package campaign

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/provider"
	"drover/internal/pve/sim"
)

// patience is more than the longest pause that the provider takes before it tries again.
const patience = 30 * time.Minute

// recover heals the faults, has the operator do what the provider asks, and then needs a fleet that works and is clean.
func (r *run) recover() {
	r.cluster.Heal()
	r.pass(time.Minute) // for what the last mishaps began
	r.cluster.Heal()
	r.others.reveal()
	r.pass(2 * time.Minute) // for a reconcile

	if !r.steer("empty the fleet", r.emptyStep) {
		return
	}
	// The last kill shows that what the storm left on the disk is what the provider believed.
	r.process.kill("at the end")
	r.pass(3 * time.Minute)
	r.checkFleetWorks()
	r.steer("remove every VM and disk but the spares'", r.leftovers)
	r.others.checkUntouched()
	r.guests.checkHooksRanOnce()
}

// steer repeats a step until it has nothing left to wait for.
func (r *run) steer(goal string, step func() (pending []string)) bool {
	pending := []string{"the provider does not start"}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); r.pass(15 * time.Second) {
		if r.process == nil || !r.observe() {
			continue
		}
		r.clearReportedVMs()
		if pending = step(); len(pending) == 0 {
			return true
		}
	}
	r.violatef("stuck: cannot %s: %s", goal, strings.Join(pending, "; "))
	return false
}

func (r *run) emptyStep() (pending []string) {
	for _, m := range r.machines() {
		switch m.State {
		case provider.Speculative:
			continue
		case provider.Idle:
			r.request(m, provider.Delete)
		case provider.Configured:
			r.request(m, provider.Drain)
		case provider.Failed:
			if r.setup.Retention == 0 || !m.Failure.Vacant {
				r.recycle(m)
			}
		}
		pending = append(pending, fmt.Sprintf("%s is %s (%s)", m.ID, m.State, m.LastError))
	}
	return pending
}

// checkFleetWorks fills every slot, with no failure allowed, and empties it again.
func (r *run) checkFleetWorks() {
	r.steer("fill the fleet", func() (pending []string) {
		for _, m := range r.machines() {
			switch m.State {
			case provider.Idle:
				continue
			case provider.Speculative:
				r.request(m, provider.Create)
			case provider.Failed:
				r.violatef("stuck: with no faults left, %s failed: %s", m.ID, m.LastError)
				return nil
			}
			pending = append(pending, fmt.Sprintf("%s is %s", m.ID, m.State))
		}
		return pending
	})
	r.steer("empty the fleet again", r.emptyStep)
}

// clearReportedVMs is root running the commands that the provider gave.
func (r *run) clearReportedVMs() {
	for _, vm := range r.cluster.VMs() {
		if r.isReportedLeftover(vm) && !isBusy(r.cluster, vm.VMID) {
			r.notef("OPERATOR removes %s", describe(vm))
			r.count("leftover VMs reported")
			_ = r.cluster.RemoveVM(vm.VMID) // if it stays, it is reported as leaked
			if r.reported(r.began, fmt.Sprintf("qm destroy %d --purge --destroy-unreferenced-disks 1", vm.VMID)) {
				r.cluster.FreeVolumes(vm.VMID)
			}
		}
	}
}

// leftovers are the VMs and disks that an empty fleet should not have.
func (r *run) leftovers() (found []string) {
	vms, spares := r.cluster.VMs(), 0
	for _, vm := range vms {
		if strings.Contains(vm.Config["description"], "/spare.") && vm.Running {
			spares++
		} else if !r.others.isStranger(vm.VMID) {
			found = append(found, "VM leaked: "+describe(vm))
		}
	}
	if want := r.setup.Spares * len(zones); spares != want {
		found = append(found, fmt.Sprintf("there are %d spares, not %d", spares, want))
	}
	reported := 0
	for _, volume := range r.cluster.Volumes() {
		switch {
		case slices.ContainsFunc(vms, func(vm sim.VM) bool { return uses(vm, volume) }):
		case r.reported(r.began, "pvesm free "+volume.ID), r.reported(r.began, "pvesm free", fmt.Sprintf("--vmid %d`", volume.Owner)):
			reported++
		default:
			found = append(found, "disk leaked: "+volume.ID)
		}
	}
	for i := 0; i < reported && len(found) == 0; i++ {
		r.count("leftover disks reported")
	}
	return found
}

func uses(vm sim.VM, volume sim.Volume) bool {
	for _, value := range vm.Config {
		if name, _, _ := strings.Cut(value, ","); name == volume.ID {
			return true
		}
	}
	return false
}
