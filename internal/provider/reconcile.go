package provider

import (
	"context"
	"errors"
	"time"

	"drover/internal/store"
)

const (
	reconcileTimeout = 2 * time.Minute
	// A provider that has its records does not let a slow backend hold up its start, which may be a failover.
	firstReconcileTimeout = 2 * time.Second
)

// reconcile brings the records into line with the VMs that exist, and says whether it could.
// The work that this calls for is started only if the provider is running; otherwise Start sees to it.
func (p *Provider) reconcile(ctx context.Context, timeout time.Duration, running bool) bool {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := p.compare(limited, running)
	if err == nil && p.restored {
		err = p.audit(limited)
		p.restored = err != nil
	}
	if err != nil && ctx.Err() != nil {
		return false
	}
	p.metrics.reconciles.WithLabelValues(outcomeOf(err)).Inc()
	if err != nil {
		p.cfg.Log.Warn("reconcile failed", "err", err)
	}
	return err == nil
}

func (p *Provider) describe(ctx context.Context, known []VM) (inventory Inventory, err error) {
	err = p.call(ctx, opDescribeManaged, func() (err error) {
		inventory, err = p.cfg.Backend.DescribeManaged(ctx, known)
		return err
	})
	return inventory, err
}

func (p *Provider) compare(ctx context.Context, running bool) error {
	since := p.fleet.latest()
	machines, _ := p.List(Filter{})
	known := p.readySpares()
	for _, m := range machines {
		if vm := m.vm(); vm.Ref != "" {
			known = append(known, vm)
		}
	}
	inventory, err := p.describe(ctx, known)
	if err != nil {
		return err
	}

	// What the backend saw is believed only of machines that have been at rest all the while.
	failures := []error{p.reconcileSpares(ctx, inventory, since, running)}
	amend := func(id string, change func(*Machine) (changed bool), others ...store.Change) {
		defer p.lock(id)()
		m := p.copyOf(id)
		if isSpareID(id) || m.moving() || p.fleet.changedSince(id, since) || !change(m) {
			return
		}
		if err := p.save(m, others...); err != nil {
			failures = append(failures, err)
			return
		}
		if running {
			p.follow(m)
		}
	}
	for _, vm := range inventory.Moved {
		amend(vm.MachineID, func(m *Machine) bool {
			p.cfg.Log.Info("VM moved", "machine", m.ID, "from", m.Ref, "to", vm.Ref)
			p.record(Event{Machine: m.ID, What: "Moved", Began: time.Now(), Detail: m.Ref + " to " + vm.Ref})
			m.Ref = vm.Ref
			return true
		})
	}
	for _, vm := range inventory.Gone {
		amend(vm.MachineID, p.mourn)
	}
	for _, vm := range inventory.Unknown {
		if !p.isDebris(vm, since) {
			amend(vm.MachineID, func(m *Machine) bool { return p.adopt(m, vm) }, generationOf(vm.MachineID))
		}
	}
	return errors.Join(failures...)
}

// follow starts the work that a change made by reconcile calls for.
func (p *Provider) follow(m *Machine) {
	if m.moving() {
		p.launch(m, m.Last.Deadline)
	} else if m.State == Failed {
		p.tend(m.ID)
	}
}

// mourn records that m's VM no longer exists.
func (p *Provider) mourn(m *Machine) bool {
	if m.State == Failed && m.Last.Progress.Ref != "" {
		return false // its healer has begun to remove it
	}
	p.cfg.Log.Warn("VM vanished", "machine", m.ID, "ref", m.Ref, "state", m.State)
	p.metrics.vanished.Inc()
	if m.State == Failed {
		m.Ref, m.Failure.Vacant = "", true
		return true
	}
	kind, now := Delete, time.Now()
	if m.State == Configured {
		kind = Drain
	}
	m.State = paths[kind].via
	m.Last = Transition{Kind: kind, ID: p.newOperationID(), Stage: reportingLoss, Started: now, Deadline: now.Add(reportHold + resumeAllowance)}
	return true
}
