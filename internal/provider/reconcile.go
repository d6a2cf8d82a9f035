package provider

import (
	"context"
	"errors"
	"time"

	"drover/internal/store"
	"drover/internal/wait"
)

const (
	reconcileTimeout = 2 * time.Minute
	// A provider that has its records does not let a slow backend hold up its start, which may be a failover.
	firstReconcileTimeout = 2 * time.Second
)

// firstReconcile insists if there are no records, or only old ones: the backend alone then knows which slots have a VM.
func (p *Provider) firstReconcile(ctx context.Context) (compared bool, err error) {
	if !p.rebuilding && !p.restored {
		return p.reconcile(ctx, firstReconcileTimeout), nil
	}
	for retry := (wait.Backoff{Min: time.Second, Max: 30 * time.Second}); !p.reconcile(ctx, reconcileTimeout); {
		if err := retry.Sleep(ctx); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (p *Provider) keepReconciled(compared bool) {
	if !compared {
		p.reconcile(p.running, reconcileTimeout)
	}
	for p.cfg.ReconcileInterval > 0 && wait.Sleep(p.running, p.cfg.ReconcileInterval) == nil {
		p.reconcile(p.running, reconcileTimeout)
	}
}

// reconcile brings the records into line with the VMs that exist, and says whether it could.
func (p *Provider) reconcile(ctx context.Context, timeout time.Duration) bool {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := p.compare(limited)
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

func (p *Provider) compare(ctx context.Context) error {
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
	p.askUnmarked(ctx, inventory.Unknown)

	var failures []error
	for _, vm := range inventory.Moved {
		failures = append(failures, p.noteMoved(ctx, vm, since))
	}
	for _, vm := range inventory.Gone {
		failures = append(failures, p.noteGone(ctx, vm, since))
	}
	for _, vm := range inventory.Unknown {
		failures = append(failures, p.noteUnknown(vm, since))
	}
	return errors.Join(failures...)
}

func (p *Provider) noteMoved(ctx context.Context, vm VM, since uint64) error {
	if isSpareID(vm.MachineID) {
		return p.updateSpare(ctx, vm.MachineID, func(s *spare) { s.Progress.Ref = vm.Ref })
	}
	return p.amend(vm.MachineID, since, func(m *Machine) bool {
		p.cfg.Log.Info("VM moved", "machine", m.ID, "from", m.Ref, "to", vm.Ref)
		p.record(Event{Machine: m.ID, What: "Moved", Began: time.Now(), Detail: m.Ref + " to " + vm.Ref})
		m.Ref = vm.Ref
		return true
	})
}

func (p *Provider) noteGone(ctx context.Context, vm VM, since uint64) error {
	if isSpareID(vm.MachineID) {
		return p.updateSpare(ctx, vm.MachineID, func(s *spare) { s.Doomed = s.Doomed || s.available() })
	}
	return p.amend(vm.MachineID, since, p.mourn)
}

func (p *Provider) noteUnknown(vm FoundVM, since uint64) error {
	switch {
	case p.mayBeStraySpare(vm) || p.isDebris(vm, since):
		return p.discard(vm)
	case isSpareID(vm.MachineID):
		return nil
	}
	return p.amend(vm.MachineID, since, func(m *Machine) bool { return p.adopt(m, vm) }, generationOf(vm.MachineID))
}

// amend believes what the backend saw only of a machine that has been at rest since that revision.
func (p *Provider) amend(id string, since uint64, change func(*Machine) (changed bool), others ...store.Change) error {
	defer p.lock(id)()
	m := p.copyOf(id)
	if m.moving() || p.fleet.changedSince(id, since) || !change(m) {
		return nil
	}
	if err := p.save(m, others...); err != nil {
		return err
	}
	if p.started && m.moving() {
		p.launch(m, m.Last.Deadline)
	} else if p.started && m.State == Failed {
		p.tend(m.ID)
	}
	return nil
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
