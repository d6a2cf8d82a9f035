package provider

// Debris is a VM of ours that no record wants. It gets the record of a doomed spare, whose removal survives a restart.

// isDebris says that a VM was begun under this very state, never finished, and is no machine's. A clone request
// that was held up on its way, say in a leader that was paused, can leave one.
func (p *Provider) isDebris(vm FoundVM, since uint64) bool {
	m := p.fleet.get(vm.MachineID)
	settled := m == nil || !m.moving() && m.CreatedBy != vm.CreatedBy && !p.fleet.changedSince(m.ID, since)
	return vm.Standing == Unfinished && p.issued(vm.CreatedBy) && settled
}

// mayBeStraySpare says that a VM is a spare made under this state, or under one that has been lost.
func (p *Provider) mayBeStraySpare(vm FoundVM) bool {
	return isSpareID(vm.MachineID) && (p.issued(vm.CreatedBy) || p.rebuilding)
}

// discard has a VM destroyed, unless it is a spare on record.
func (p *Provider) discard(vm FoundVM) error {
	p.spares.Lock()
	defer p.spares.Unlock()
	offering := p.offeringOf(vm.MachineID)
	if p.spares.byID[vm.MachineID] != nil || offering == nil {
		return nil
	}
	s := &spare{ID: vm.MachineID, CreatedBy: vm.CreatedBy, Profile: &offering.Profile, Progress: Progress{Ref: vm.Ref}, Ready: true, Doomed: true}
	if err := p.saveSpare(s); err != nil {
		return err
	}
	if p.started {
		p.workers.Go(func() { p.keepSpare(s) })
	}
	return nil
}
