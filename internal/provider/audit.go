package provider

import (
	"context"
	"errors"
	"time"

	"drover/internal/store"
)

// audit runs once after a restore. Machines have moved on since the backup, so where a VM's marks
// contradict its record, the VM is believed.
func (p *Provider) audit(ctx context.Context) error {
	inventory, err := p.describe(ctx, p.readySpares())
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, vm := range inventory.Unknown {
		seen[vm.MachineID] = true
		m := p.copyOf(vm.MachineID)
		if !m.occupied() || m.agreesWith(vm) {
			continue
		}
		if m = (&Machine{ID: m.ID, Marks: m.Marks}); p.adopt(m, vm) {
			err = errors.Join(err, p.save(m, eraseBlob(m)))
		}
	}
	machines, _ := p.List(Filter{})
	for _, m := range machines {
		if !seen[m.ID] && (m.State == Idle || m.overdue() && m.State != Deleting) {
			m = new(*m)
			m.fail("its VM could not be seen when a backup was restored, and may have been given to a cluster since that was taken", false)
			err = errors.Join(err, p.save(m, eraseBlob(m)))
		}
	}
	if err != nil {
		return err
	}
	return p.cfg.Store.Commit(store.Change{Key: restoredKey})
}

func (m *Machine) agreesWith(vm FoundVM) bool {
	switch {
	case m.CreatedBy != vm.CreatedBy && m.CreatedBy != "":
		return false
	case vm.Standing == Unmarked, m.State == Failed && !m.Failure.Vacant:
		return true
	case vm.Standing == Assigned && m.overdue():
		return false // the node may have been given to the same cluster again
	}
	return (vm.Standing == Assigned) == (m.Cluster != "") && vm.Cluster == m.Cluster
}

// overdue says that the transition in a restored record has ended one way or another.
func (m *Machine) overdue() bool { return m.moving() && time.Now().After(m.Last.Deadline) }
