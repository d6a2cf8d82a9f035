package provider

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// Limits on asking guests whether they are in use, which holds up the start of a provider that has no state.
const (
	parallelQuestions                    = 64
	questionTimeout, allQuestionsTimeout = 10 * time.Second, time.Minute
)

// adopt gives a VM that bears our marker its slot back, so that the slot is never filled twice.
func (p *Provider) adopt(m *Machine, vm FoundVM) bool {
	switch {
	case m.occupied() && m.CreatedBy == vm.CreatedBy:
		return false // left by this machine's failed Create
	case m.State == Failed && m.Ref == "" && m.CreatedBy == "" && vm.Standing == Unmarked:
		m.Ref = vm.Ref // an imported failure that did not know of its VM
		return true
	}
	if !p.hasPlaceFor(m) {
		p.cfg.Log.Warn("leaving a VM alone: it bears this provider's marker, but its machine has another, is retired or is not on offer",
			"machine", m.ID, "ref", vm.Ref)
		return false
	}

	m.State, m.Profile, m.Ref, m.CreatedBy = Idle, &p.offeringOf(m.ID).Profile, vm.Ref, vm.CreatedBy
	m.Last = Transition{Kind: Create, ID: p.newOperationID()}
	switch now := time.Now(); {
	case vm.Standing == Assigned && vm.Cluster != "":
		// It is CONFIGURED again once its node is seen to be ready.
		m.State, m.Cluster, m.Metadata = Configuring, vm.Cluster, vm.Metadata
		m.Last = Transition{Kind: Configure, ID: m.Last.ID, Started: now, Deadline: now.Add(p.cfg.Timeouts.Configure), Progress: Progress{HookDone: true}}
	case vm.Standing == Unfinished:
		m.fail(fmt.Sprintf("VM %s was found unfinished, with no record of it", vm.Ref), true)
	case vm.Standing != Free:
		m.fail(fmt.Sprintf("VM %s was found with no record of it, and may be serving a cluster", vm.Ref), false)
	}
	p.cfg.Log.Info("adopted VM", "machine", m.ID, "ref", vm.Ref, "state", m.State)
	p.record(Event{Machine: m.ID, What: "Adopted", Began: time.Now(), Detail: vm.Ref, Error: m.LastError})
	return true
}

// hasPlaceFor says that a machine is on offer, has no VM and has not been retired.
func (p *Provider) hasPlaceFor(m *Machine) bool {
	slot, generation := splitID(m.ID)
	current, err := p.loadGeneration(slot)
	return err == nil && generation >= current && !m.occupied() && p.offeringOf(m.ID) != nil
}

// askUnmarked takes for free those VMs about to be adopted whose marks say nothing, and whose guests prove to be unused.
func (p *Provider) askUnmarked(ctx context.Context, found []FoundVM) {
	ctx, cancel := context.WithTimeout(ctx, allQuestionsTimeout)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(parallelQuestions)
	for i, vm := range found {
		if vm.Standing != Unmarked || isSpareID(vm.MachineID) || !p.hasPlaceFor(p.copyOf(vm.MachineID)) {
			continue
		}
		asking.Go(func() error {
			vacant, err := p.vacant(ctx, questionTimeout, &Operation{VM: vm.VM})
			if err != nil {
				p.cfg.Log.Warn("cannot ask a guest whether it is in use", "machine", vm.MachineID, "ref", vm.Ref, "err", err)
			} else if vacant {
				found[i].Standing = Free
			}
			return nil
		})
	}
	_ = asking.Wait() // no question returns an error
}
