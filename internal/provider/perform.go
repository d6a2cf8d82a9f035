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
		return fmt.Errorf("VM %s vanished: it is gone, or no longer bears this machine's marker", m.Ref)
	case m.Last.Spare != "":
		return p.createFromSpare(ctx, m)
	case m.cloning():
		return p.call(ctx, opCloneVM, func() error { return backend.CloneVM(ctx, op) })
	case m.Last.Kind == Delete:
		return p.call(ctx, opDeleteVM, func() error { return backend.DeleteVM(ctx, op) })
	case m.Last.Stage == removingOldVM:
		if err := p.call(ctx, opDeleteVM, func() error { return backend.DeleteVM(ctx, op) }); err != nil {
			return fmt.Errorf("re-image: %w", err)
		}
		return p.advance(ctx, m.ID, cloningNewVM)
	}

	if err := p.call(ctx, opEnsureRunning, func() error { return backend.EnsureRunning(ctx, op) }); err != nil {
		return err
	}
	if m.Last.Kind == Configure {
		// A commit that failed to end the Configure may have erased the blob all the same.
		if op.Blob, err = p.unsealBlob(m); err != nil && !op.Progress.HookDone {
			return err
		}
		return p.call(ctx, opConfigure, func() error { return backend.Configure(ctx, op) })
	}
	if err := p.call(ctx, opDrain, func() error { return backend.Drain(ctx, op) }); err != nil || !p.cfg.ReimageOnDrain {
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
		Cluster: m.Cluster, Metadata: m.Metadata, Grace: m.Last.Grace, Progress: m.Last.Progress,
		Persist: func(progress Progress) error {
			return p.insist(ctx, func() error {
				return p.update(m.ID, func(m *Machine) { m.Last.Progress = progress })
			})
		},
	}
}

// stepsKey finds, in a transition's context, the steps that it has taken.
type stepsKey struct{}

// call counts and times one backend call.
func (p *Provider) call(ctx context.Context, name string, backendCall func() error) error {
	began := time.Now()
	err := p.guard(name, backendCall)
	took := time.Since(began)
	p.metrics.observeCall(name, err, took)
	if steps, ok := ctx.Value(stepsKey{}).(*[]Step); ok {
		*steps = append(*steps, Step{name, took, err != nil})
	}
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
