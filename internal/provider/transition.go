package provider

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"drover/internal/store"
	"drover/internal/wait"
)

const (
	// resumeAllowance is the least time a resumed transition gets, so that work which succeeded
	// while the provider was down is not failed unseen.
	resumeAllowance   = time.Minute
	maxLastErrorBytes = 4096
)

func (p *Provider) resume(stored []*Machine) {
	for _, m := range stored {
		if !m.moving() {
			continue
		}
		deadline := m.Last.Deadline
		if least := time.Now().Add(min(resumeAllowance, deadline.Sub(m.Last.Started))); deadline.Before(least) {
			deadline = least
		}
		p.cfg.Log.Info("resuming transition", "kind", m.Last.Kind, "machine", m.ID, "operation", m.Last.ID)
		p.launch(m, deadline)
	}
}

// launch carries m's transition to its end in the background.
func (p *Provider) launch(m *Machine, deadline time.Time) {
	p.workers.Go(func() {
		ctx, cancel := context.WithDeadline(p.running, deadline)
		defer cancel()
		err := p.perform(ctx, m)
		outcome := outcomeOf(err)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			outcome, err = outcomeTimeout, timedOut(m.Last, err)
		case err != nil && p.running.Err() != nil:
			return
		}
		if p.settle(m, err) {
			p.report(m, outcome, err)
		}
	})
}

func timedOut(t Transition, cause error) error {
	if cause == nil {
		cause = errors.New("it succeeded too late")
	}
	return fmt.Errorf("%s timed out after %s: %w", t.Kind, t.Deadline.Sub(t.Started), cause)
}

func (p *Provider) perform(ctx context.Context, m *Machine) (err error) {
	op, backend := p.operation(ctx, m), p.cfg.Backend
	switch m.Last.Kind {
	case Create:
		return p.call(opCloneVM, func() error { return backend.CloneVM(ctx, op) })
	case Delete:
		return p.call(opDeleteVM, func() error { return backend.DeleteVM(ctx, op) })
	}
	if err := p.call(opEnsureRunning, func() error { return backend.EnsureRunning(ctx, op) }); err != nil {
		return err
	}
	if m.Last.Kind == Drain {
		return p.call(opDrain, func() error { return backend.Drain(ctx, op) })
	}
	if op.Blob, err = p.unsealBlob(m); err != nil {
		return err
	}
	return p.call(opConfigure, func() error { return backend.Configure(ctx, op) })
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

// call counts and times one backend call, and keeps a panic in it from ending the process.
func (p *Provider) call(name string, backendCall func() error) (err error) {
	began := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			p.cfg.Log.Error("recovered panic in backend", "op", name, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("%s panicked, which is a bug: %v", name, cause)
		}
		p.metrics.observeCall(name, err, time.Since(began))
	}()
	return backendCall()
}

// settle records how m's transition ended. It gives up only when the provider stops.
func (p *Provider) settle(m *Machine, failure error) (saved bool) {
	var blob []store.Change
	if m.Last.Kind == Configure {
		blob = append(blob, eraseBlob(m))
	}
	if offering := p.offeringOf(m.ID); m.Last.Kind == Delete && offering != nil && p.fleet.size(offering) > offering.Count {
		p.quota.Lock()
		defer p.quota.Unlock()
	}
	return nil == p.insist(p.running, func() error {
		return p.update(m.ID, func(m *Machine) { p.arrive(m, failure) }, blob...)
	})
}

func (p *Provider) arrive(m *Machine, failure error) {
	if failure != nil {
		m.fail(failure.Error())
		return
	}
	m.State = paths[m.Last.Kind].to
	switch m.Last.Kind {
	case Create:
		m.Ref = m.Last.Progress.Ref
	case Drain:
		m.Cluster, m.Metadata = "", nil
	case Delete:
		p.vacate(m)
	}
	m.Last = Transition{Kind: m.Last.Kind, ID: m.Last.ID}
}

// fail keeps the reason short and valid UTF-8: one bad string would make every List unencodable.
func (m *Machine) fail(reason string) {
	if len(reason) > maxLastErrorBytes {
		reason = reason[:maxLastErrorBytes/2] + " ... " + reason[len(reason)-maxLastErrorBytes/2:]
	}
	m.State, m.LastError = Failed, strings.ToValidUTF8(reason, "?")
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

func (p *Provider) report(m *Machine, outcome string, failure error) {
	took := time.Since(m.Last.Started)
	p.metrics.observeTransition(m.Last.Kind, outcome, took)
	log := p.cfg.Log.Info
	fields := []any{"kind", m.Last.Kind, "machine", m.ID, "operation", m.Last.ID, "outcome", outcome, "dur_ms", took.Milliseconds()}
	if failure != nil {
		log, fields = p.cfg.Log.Warn, append(fields, "err", failure)
	}
	log("transition finished", fields...)
}
