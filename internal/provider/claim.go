package provider

import (
	"context"
	"fmt"
)

// saveCreate is save for the start of a Create, and promises it a spare if its offering has one.
// Even one that is still booting is taken, since it holds a part of the quota and will be ready sooner than a new VM.
func (p *Provider) saveCreate(m *Machine) error {
	if offering := p.offeringOf(m.ID); offering.Spares == 0 {
		return p.save(m)
	}
	p.spares.Lock()
	defer p.spares.Unlock()
	var best *spare
	for _, s := range p.spares.byID {
		if s.available() && s.Profile.group() == m.Profile.group() && (best == nil || s.Ready) {
			best = s
		}
	}
	if best == nil {
		return p.save(m)
	}
	best = new(*best)
	best.Claimant, m.Last.Spare = m.ID, best.ID
	if err := p.save(m, best.stored()); err != nil {
		return err
	}
	p.spares.byID[best.ID] = best
	p.spares.announce()
	return nil
}

// saveMarks is save for a machine whose fence marks alone have changed. A hand-over that failed may have erased its
// spare from the store all the same, and then only the two records together say which VM it has.
func (p *Provider) saveMarks(m *Machine) error {
	if m.Last.Spare == "" {
		return p.save(m)
	}
	p.spares.Lock()
	defer p.spares.Unlock()
	if s := p.spares.byID[m.Last.Spare]; s != nil {
		return p.save(m, s.stored())
	}
	return p.save(m)
}

// createFromSpare makes the promised spare m's VM. If the spare is no good, m gets a VM of its own instead.
func (p *Provider) createFromSpare(ctx context.Context, m *Machine) error {
	s, err := p.awaitSpare(ctx, m.Last.Spare, func(s *spare) bool { return s.Ready && !s.Doomed || s.Claimant != m.ID })
	if err != nil {
		return fmt.Errorf("wait for spare %s: %w", m.Last.Spare, err)
	}
	// A commit that failed may have stored a promise all the same, which the spare has since forgotten.
	if s == nil || s.Claimant != m.ID {
		if err := p.insist(ctx, func() error { return p.update(m.ID, func(m *Machine) { m.Last.Spare = "" }) }); err != nil {
			return err
		}
		return p.perform(ctx, p.fleet.get(m.ID))
	}

	op := p.operation(ctx, m)
	op.VM = VM{MachineID: m.ID, Ref: s.Progress.Ref, CreatedBy: s.CreatedBy}
	err = p.call(ctx, opCloneVM, func() error {
		if err := p.cfg.Backend.Claim(ctx, op, s.ID); err != nil {
			return err
		}
		return p.cfg.Backend.EnsureRunning(ctx, op)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	p.cfg.Log.Warn("spare failed", "spare", s.ID, "machine", m.ID, "err", err)
	if err := p.updateSpare(ctx, s.ID, func(s *spare) { s.Doomed = true }); err != nil {
		return err
	}
	return p.createFromSpare(ctx, m)
}

// handOver moves a VM from a spare's record to a machine's, and so ends the machine's Create.
func (p *Provider) handOver(machineID, spareID string) error {
	defer p.lock(machineID)()
	p.spares.Lock()
	defer p.spares.Unlock()
	m, s := p.copyOf(machineID), p.spares.byID[spareID]
	m.CreatedBy, m.Last.Progress, m.Last.Spare = s.CreatedBy, s.Progress, ""
	p.arrive(m, nil)
	if err := p.save(m, s.erased()); err != nil {
		return err
	}
	delete(p.spares.byID, spareID)
	p.spares.announce()
	return nil
}
