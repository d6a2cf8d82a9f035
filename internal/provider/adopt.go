package provider

import (
	"fmt"
	"strings"
	"time"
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
	profile := p.profileOf(m.ID)
	slot, generation := splitID(m.ID)
	if current, err := p.loadGeneration(slot); err != nil || generation < current || m.occupied() || profile == nil {
		p.cfg.Log.Warn("leaving a VM alone: it bears this provider's marker, but its machine has another, is retired or is not on offer",
			"machine", m.ID, "ref", vm.Ref)
		return false
	}

	m.State, m.Profile, m.Ref, m.CreatedBy = Idle, profile, vm.Ref, vm.CreatedBy
	m.Last = Transition{Kind: Create, ID: p.newOperationID()}
	switch now := time.Now(); {
	case vm.Standing == Assigned && vm.Cluster != "":
		// It is CONFIGURED again once its node is seen to be ready.
		m.State, m.Cluster = Configuring, vm.Cluster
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

func (p *Provider) profileOf(id string) *Profile {
	if offering := p.offeringOf(id); offering != nil {
		return &offering.Profile
	}
	return nil
}

// isDebris says that a VM was begun under this very state, never finished, and is no machine's. A clone request
// that was held up on its way, say in a leader that was paused, can leave one.
func (p *Provider) isDebris(vm FoundVM, since uint64) bool {
	m := p.fleet.get(vm.MachineID)
	settled := m == nil || !m.moving() && m.CreatedBy != vm.CreatedBy && !p.fleet.changedSince(m.ID, since)
	return vm.Standing == Unfinished && p.issued(vm.CreatedBy) && settled
}

func (p *Provider) issued(operationID string) bool {
	return strings.HasPrefix(operationID, "op-"+p.identity)
}
