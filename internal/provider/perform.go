package provider

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"drover/internal/wait"
)

// reportHold is more than two of BigFleet's polls, which are 10 s apart.
const reportHold = 25 * time.Second

// perform does what is left of m's transition.
func (p *Provider) perform(ctx context.Context, m *Machine) (err error) {
	op, backend := p.operation(ctx, m), p.cfg.Backend
	switch {
	case m.Last.Stage == reportingLoss:
		if err := wait.Sleep(ctx, reportHold); err != nil {
			return err
		}
		return fmt.Errorf("VM %s vanished: it was removed by something other than this provider", m.Ref)
	case m.Last.Spare != "":
		return p.createFromSpare(ctx, m)
	case m.cloning():
		return p.call(opCloneVM, func() error { return backend.CloneVM(ctx, op) })
	case m.Last.Kind == Delete:
		return p.call(opDeleteVM, func() error { return backend.DeleteVM(ctx, op) })
	case m.Last.Stage == removingOldVM:
		if err := p.call(opDeleteVM, func() error { return backend.DeleteVM(ctx, op) }); err != nil {
			return fmt.Errorf("re-image: %w", err)
		}
		return p.advance(ctx, m.ID, cloningNewVM)
	}

	if err := p.call(opEnsureRunning, func() error { return backend.EnsureRunning(ctx, op) }); err != nil {
		return err
	}
	if m.Last.Kind == Configure {
		// A commit that failed to end the Configure may have erased the blob all the same.
		if op.Blob, err = p.unsealBlob(m); err != nil && !op.Progress.HookDone {
			return err
		}
		return p.call(opConfigure, func() error { return backend.Configure(ctx, op) })
	}
	if err := p.call(opDrain, func() error { return backend.Drain(ctx, op) }); err != nil || !p.cfg.ReimageOnDrain {
		return err
	}
	return p.advance(ctx, m.ID, removingOldVM)
}

// advance records the next stage of a re-imaging, and goes on with it.
func (p *Provider) advance(ctx context.Context, id string, stage Stage) error {
	err := p.insist(ctx, func() error {
		return p.update(id, func(m *Machine) {
			m.Last.Stage, m.Last.Progress = stage, Progress{}
			if stage == cloningNewVM {
				m.CreatedBy = m.Last.ID
			}
		})
	})
	if err != nil {
		return err
	}
	return p.perform(ctx, p.fleet.get(id))
}

func (p *Provider) operation(ctx context.Context, m *Machine) *Operation {
	return &Operation{
		ID: m.Last.ID, VM: m.vm(), Type: m.Profile.Type, Zone: m.Profile.Zone,
		Cluster: m.Cluster, Grace: m.Last.Grace, Progress: m.Last.Progress,
		Persist: func(progress Progress) error {
			return p.insist(ctx, func() error {
				return p.update(m.ID, func(m *Machine) { m.Last.Progress = progress })
			})
		},
	}
}

// call counts and times one backend call.
func (p *Provider) call(name string, backendCall func() error) error {
	began := time.Now()
	err := p.guard(name, backendCall)
	p.metrics.observeCall(name, err, time.Since(began))
	return err
}

// guard keeps a panic in a backend from ending the process.
func (p *Provider) guard(name string, backendCall func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p.cfg.Log.Error("recovered panic in backend", "op", name, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("%s panicked, which is a bug: %v", name, cause)
		}
	}()
	return backendCall()
}
