package provider

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const reconcileTimeout = 2 * time.Minute

// reconcile brings the records into line with the VMs that exist, and says whether it could.
func (p *Provider) reconcile(ctx context.Context) bool {
	err := p.compare(ctx)
	if err != nil && ctx.Err() != nil {
		return false
	}
	p.metrics.reconciles.WithLabelValues(outcomeOf(err)).Inc()
	if err != nil {
		p.cfg.Log.Warn("reconcile failed", "err", err)
	}
	return err == nil
}

func (p *Provider) compare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	since := p.fleet.latest()
	machines, _ := p.List(Filter{})
	var known []VM
	for _, m := range machines {
		if m.Ref != "" {
			known = append(known, m.vm())
		}
	}
	var inventory Inventory
	err := p.call(opDescribeManaged, func() (err error) {
		inventory, err = p.cfg.Backend.DescribeManaged(ctx, known)
		return err
	})
	if err != nil {
		return err
	}

	// What the backend saw is believed only of machines that have been at rest all the while.
	var failures []error
	amend := func(id string, change func(*Machine) (changed bool)) {
		defer p.lock(id)()
		m := Machine{ID: id}
		if current := p.fleet.get(id); current != nil {
			m = *current
		}
		if !m.moving() && !p.fleet.changedSince(id, since) && change(&m) {
			failures = append(failures, p.save(&m))
		}
	}
	for _, vm := range inventory.Moved {
		amend(vm.MachineID, func(m *Machine) bool {
			p.cfg.Log.Info("VM moved", "machine", m.ID, "from", m.Ref, "to", vm.Ref)
			m.Ref = vm.Ref
			return true
		})
	}
	for _, vm := range inventory.Gone {
		amend(vm.MachineID, p.mourn)
	}
	for _, vm := range inventory.Unknown {
		amend(vm.MachineID, func(m *Machine) bool { return p.adopt(m, vm) })
	}
	return errors.Join(failures...)
}

// mourn records that m's VM no longer exists.
func (p *Provider) mourn(m *Machine) bool {
	p.cfg.Log.Warn("VM vanished", "machine", m.ID, "ref", m.Ref, "state", m.State)
	p.metrics.vanished.Inc()
	if m.State != Failed {
		m.fail(fmt.Sprintf("VM %s vanished: it was removed by something other than this provider", m.Ref))
	}
	m.Ref = ""
	return true
}

// adopt gives a VM that bears our marker its slot back, so that the slot is never filled twice.
func (p *Provider) adopt(m *Machine, vm FoundVM) bool {
	if m.occupied() && m.CreatedBy == vm.CreatedBy {
		return false // left by this machine's failed Create
	}
	offering := p.offeringOf(m.ID)
	if m.occupied() || offering == nil {
		p.cfg.Log.Warn("leaving a VM alone: it bears this provider's marker, but its slot is taken or not on offer", "machine", m.ID, "ref", vm.Ref)
		return false
	}
	m.State, m.Profile, m.Ref, m.CreatedBy = Idle, &offering.Profile, vm.Ref, vm.CreatedBy
	m.Last = Transition{Kind: Create, ID: newOperationID()}
	if !vm.Free {
		m.Cluster = vm.Cluster
		m.fail(fmt.Sprintf("VM %s was found with no record of it, and may be incomplete or serving a cluster", vm.Ref))
	}
	p.cfg.Log.Info("adopted VM", "machine", m.ID, "ref", vm.Ref, "state", m.State)
	return true
}
