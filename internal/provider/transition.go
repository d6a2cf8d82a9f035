package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"drover/internal/store"
)

const (
	// resumeAllowance is the least time a resumed transition gets, so that work which succeeded
	// while the provider was down is not failed unseen.
	resumeAllowance   = time.Minute
	maxLastErrorBytes = 4096
)

func (p *Provider) resume() {
	machines, _ := p.List(Filter{})
	for _, m := range machines {
		if m.State == Failed {
			p.tend(m.ID)
		}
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
		var steps []Step
		err := p.perform(context.WithValue(ctx, stepsKey{}, &steps), m)
		outcome := outcomeOf(err)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			outcome, err = outcomeTimeout, timedOut(m.Last, err)
		case err != nil && p.running.Err() != nil:
			return
		}
		if !p.settle(m, err) {
			return
		}
		p.report(m, steps, outcome, err)
		if err != nil {
			p.tend(m.ID)
		}
	})
}

func timedOut(t Transition, cause error) error {
	if cause == nil {
		cause = errors.New("it succeeded too late")
	}
	return fmt.Errorf("%s timed out after %s: %w", t.Kind, t.Deadline.Sub(t.Started), cause)
}

// settle records how m's transition ended. It gives up only when the provider stops.
func (p *Provider) settle(m *Machine, failure error) (saved bool) {
	if spare := p.fleet.get(m.ID).Last.Spare; spare != "" && failure == nil {
		return nil == p.insist(p.running, func() error { return p.handOver(m.ID, spare) })
	}
	var blob []store.Change
	if m.Last.Kind == Configure {
		blob = append(blob, eraseBlob(m))
	}
	if m.Last.Kind == Delete {
		defer p.lockQuota(m.ID)()
	}
	return nil == p.insist(p.running, func() error {
		return p.update(m.ID, func(m *Machine) { p.arrive(m, failure) }, blob...)
	})
}

func (p *Provider) arrive(m *Machine, failure error) {
	if failure != nil {
		if m.cloning() || m.Last.Stage == reportingLoss {
			m.Ref = ""
		}
		m.fail(failure.Error(), !m.mayServe())
		return
	}
	m.State = paths[m.Last.Kind].to
	if m.cloning() {
		m.Ref = m.Last.Progress.Ref
	}
	switch m.Last.Kind {
	case Configure:
		m.Strikes = 0
	case Drain:
		m.Cluster, m.Metadata = "", nil
	case Delete:
		m.Strikes = 0
		p.vacate(m)
	}
	m.Last = Transition{Kind: m.Last.Kind, ID: m.Last.ID}
}

// shorten also makes a reason valid UTF-8: one bad string would make every List unencodable.
func shorten(reason string) string {
	if len(reason) > maxLastErrorBytes {
		reason = reason[:maxLastErrorBytes/2] + " ... " + reason[len(reason)-maxLastErrorBytes/2:]
	}
	return strings.ToValidUTF8(reason, "?")
}

func (m *Machine) fail(reason string, vacant bool) {
	m.State, m.LastError = Failed, shorten(reason)
	m.Failure = Failure{At: time.Now(), Vacant: vacant}
}

func (p *Provider) report(m *Machine, steps []Step, outcome string, failure error) {
	took := time.Since(m.Last.Started)
	p.metrics.observeTransition(m.Last.Kind, outcome, took)
	event := Event{Machine: m.ID, What: string(m.Last.Kind), Operation: m.Last.ID, Began: m.Last.Started, Took: took, Steps: steps}
	log := p.cfg.Log.Info
	fields := []any{"kind", m.Last.Kind, "machine", m.ID, "operation", m.Last.ID, "outcome", outcome, "dur_ms", took.Milliseconds()}
	if failure != nil {
		log, fields = p.cfg.Log.Warn, append(fields, "err", failure)
		event.Error = shorten(failure.Error())
	}
	p.record(event)
	log("transition finished", fields...)
}
