package provider

import (
	"context"
	"errors"
	"fmt"
	"time"

	"drover/internal/store"
)

// BigFleet calls nothing on a FAILED machine and accepts no other state for it. So its VM is removed here,
// its id retired, and the slot offered again under a new id.

const (
	// DefaultRetention leaves time to see a failure, and to look into its VM.
	DefaultRetention = 5 * time.Minute
	// maxStrikes caps the doubling of the retention for a slot that keeps failing.
	maxStrikes   = 5
	healInterval = time.Minute
)

var errMayServe = errors.New("it may still run workloads; when it does not, run: drover machine recycle")

// Recycle has a FAILED machine's VM destroyed and its slot offered again, now and whatever runs on it.
func (p *Provider) Recycle(id string) (*Machine, error) {
	if _, err := p.Get(id); err != nil {
		return nil, err
	}
	defer p.lock(id)()
	m := p.copyOf(id)
	if m.State != Failed {
		return nil, fmt.Errorf("%w: only a failed machine is recycled, and %s is %s", ErrWrongState, id, m.State)
	}
	m.Failure.Recycle = true
	if err := p.save(m); err != nil {
		return nil, err
	}
	p.tend(id)
	return m, nil
}

// tend heals a FAILED machine in the background. If that is under way, it has another look at once.
func (p *Provider) tend(id string) {
	wake := make(chan struct{}, 1)
	if existing, tending := p.tended.LoadOrStore(id, wake); tending {
		select {
		case existing.(chan struct{}) <- struct{}{}:
		default:
		}
		return
	}
	p.workers.Go(func() {
		defer p.tended.Delete(id)
		reported := ""
		for {
			m, pause := p.fleet.get(id), healInterval
			if due := p.retentionLeft(m); due > 0 {
				pause = due
			} else if err := p.heal(m); err == nil {
				return
			} else if err.Error() != reported && p.running.Err() == nil {
				reported = err.Error()
				p.cfg.Log.Warn("failed machine stays", "machine", id, "err", err)
			}
			select {
			case <-time.After(pause):
			case <-wake:
			case <-p.running.Done():
				return
			}
		}
	})
}

func (p *Provider) retentionLeft(m *Machine) time.Duration {
	switch {
	case m.Failure.Recycle:
		return 0
	case p.cfg.Retention <= 0:
		return time.Hour // for ever, an hour at a time
	}
	return time.Until(m.Failure.At.Add(p.cfg.Retention << min(m.Strikes, maxStrikes)))
}

func (p *Provider) heal(m *Machine) error {
	ctx, cancel := context.WithTimeout(p.running, p.cfg.Timeouts.Delete)
	defer cancel()
	if !m.Failure.Vacant && !m.Failure.Recycle {
		if err := p.confirmVacant(ctx, m); err != nil {
			return err
		}
	}
	// With no Ref and no clone begun, there is nothing to remove.
	if op := p.operation(ctx, p.fleet.get(m.ID)); op.VM.Ref != "" || op.Progress.Ref != "" {
		if err := p.call(ctx, opDeleteVM, func() error { return p.cfg.Backend.DeleteVM(ctx, op) }); err != nil {
			return fmt.Errorf("remove its VM: %w", err)
		}
	}
	return p.retire(m.ID)
}

// confirmVacant asks the guest after a failed Configure. After a failed Drain, only an operator can say.
func (p *Provider) confirmVacant(ctx context.Context, m *Machine) error {
	if m.Last.Kind != Configure {
		return errMayServe
	}
	vacant, err := p.vacant(ctx, healInterval, p.operation(ctx, m))
	if err != nil {
		return fmt.Errorf("%w (asking its guest failed: %w)", errMayServe, err)
	}
	if !vacant {
		return errMayServe
	}
	return p.update(m.ID, func(m *Machine) { m.Failure.Vacant = true })
}

func (p *Provider) vacant(ctx context.Context, timeout time.Duration, op *Operation) (vacant bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = p.guard("Vacant", func() (err error) {
		vacant, err = p.cfg.Backend.Vacant(ctx, op)
		return err
	})
	return vacant, err
}

// retire replaces a machine by the slot's next one in a single commit.
func (p *Provider) retire(id string) error {
	defer p.forgetOldMarks()
	defer p.lockQuota(id)()
	defer p.lock(id)()
	old := p.fleet.get(id)
	slot, _ := splitID(id)
	generation, err := p.loadGeneration(slot)
	if err != nil {
		return err
	}
	next := p.copyOf(joinID(slot, generation+1))
	next.Strikes = old.Strikes + 1
	p.vacate(next)
	if err := p.commit([]store.Change{generationOf(next.ID)}, &Machine{ID: id, Marks: old.Marks}, next); err != nil {
		return err
	}
	p.metrics.healed.Inc()
	p.record(Event{Machine: id, What: "Retired", Began: time.Now(), Detail: "followed by " + next.ID})
	p.cfg.Log.Info("slot healed", "machine", id, "successor", next.ID, "offered", next.State == Speculative, "failures_in_a_row", next.Strikes)
	return nil
}
