package provider

import (
	"context"
	"fmt"
	"time"

	"drover/internal/store"
	"drover/internal/wait"
)

// copyOf returns a machine to change and save, which is unlisted if the id is unknown. The caller holds its lock.
func (p *Provider) copyOf(id string) *Machine {
	if m := p.fleet.get(id); m != nil {
		return new(*m)
	}
	return &Machine{ID: id}
}

// commit makes machines durable, together with other changes, and only then visible. The caller holds their locks.
func (p *Provider) commit(changes []store.Change, machines ...*Machine) error {
	for _, m := range machines {
		change, err := m.stored()
		if err != nil {
			return err
		}
		changes = append(changes, change)
	}
	if err := p.cfg.Store.Commit(changes...); err != nil {
		return fmt.Errorf("save the state of %s: %w", machines[0].ID, err)
	}
	for _, m := range machines {
		p.fleet.publish(m)
	}
	return nil
}

func (p *Provider) save(m *Machine, others ...store.Change) error { return p.commit(others, m) }

// update saves a changed copy of a machine.
func (p *Provider) update(id string, change func(*Machine), others ...store.Change) error {
	defer p.lock(id)()
	m := p.copyOf(id)
	change(m)
	return p.save(m, others...)
}

// forget erases a record. The caller holds its lock.
func (p *Provider) forget(id string) error {
	if err := p.cfg.Store.Commit(store.Change{Key: machinePrefix + id}); err != nil {
		return err
	}
	p.fleet.remove(id)
	return nil
}

// insist repeats a save until it works, so that a disk that is full for a while costs time and no machines.
func (p *Provider) insist(ctx context.Context, save func() error) error {
	retry := wait.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}
	for {
		err := save()
		if err == nil {
			return nil
		}
		p.cfg.Log.Error("cannot save; will try again", "err", err)
		if retry.Sleep(ctx) != nil {
			return err
		}
	}
}
