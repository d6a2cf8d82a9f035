package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"drover/api/host"
	"drover/internal/wait"
)

// driver is what differs between the kinds of resource.
type driver[Spec, View any] interface {
	// Ensure makes the host match the record, and returns the state that follows. Creation, a restart,
	// a host reboot and drift repair all go through it, so it looks before it acts.
	Ensure(ctx context.Context, r *record[Spec]) (host.State, error)
	// Remove takes away whatever there is of the resource.
	Remove(ctx context.Context, r *record[Spec]) error
	// Inspect changes nothing.
	Inspect(ctx context.Context, r *record[Spec]) findings
	// CheckUnused refuses a deletion. It is called under the agent's lock.
	CheckUnused(r *record[Spec]) error
	View(r *record[Spec]) View
}

// worker is the one goroutine at work on a resource.
type worker struct {
	// interrupt is called under the agent's lock, so a step whose context lives may still save its result.
	interrupt context.CancelFunc
	again     bool
}

// kick has a worker take the record as it is now.
func (t *table[Spec, View]) kick(name string) {
	if w := t.workers[name]; w != nil {
		w.again = true
		w.interrupt()
		return
	}
	w := &worker{interrupt: func() {}, again: true}
	t.workers[name] = w
	t.agent.spawn(func() {
		for {
			ctx, r := t.nextStep(name, w)
			if r == nil {
				return
			}
			t.step(ctx, r)
		}
	})
}

func (t *table[Spec, View]) resume() {
	for name, r := range t.records {
		if r.moving() && t.workers[name] == nil {
			t.agent.log.Info("resuming", "kind", t.kind, "name", name, "state", r.State)
			t.kick(name)
		}
	}
}

// nextStep returns nil, and retires the worker, when there is nothing to do.
func (t *table[Spec, View]) nextStep(name string, w *worker) (ctx context.Context, r *record[Spec]) {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	w.interrupt()
	r = t.records[name]
	if r == nil || t.agent.running.Err() != nil || !r.moving() && (!w.again || !r.Built) {
		delete(t.workers, name)
		return nil, nil
	}
	w.again = false
	ctx, w.interrupt = context.WithCancel(t.agent.running)
	return ctx, r
}

func (t *table[Spec, View]) step(ctx context.Context, r *record[Spec]) {
	began := time.Now()
	next, built, err := t.act(ctx, r)
	saved := t.insist(ctx, func() error {
		if next == host.Deleted {
			return t.erase(r.Name)
		}
		result := *t.records[r.Name]
		result.State, result.Built, result.Error, result.Force = next, built, "", false
		if err != nil {
			result.Error = err.Error()
		} else if result.drift != nil {
			result.drift, result.lastRepair = nil, &host.Repair{At: time.Now(), Drift: result.drift}
			t.agent.metrics.repairs.WithLabelValues(t.kind).Inc()
		}
		return t.save(&result)
	})
	fields := []any{"kind", t.kind, "name", r.Name, "from", r.State, "to", next, "dur_ms", time.Since(began).Milliseconds()}
	switch {
	case saved && err != nil:
		t.agent.log.Error("failed", append(fields, "err", err)...)
	case saved && r.drift != nil:
		t.agent.log.Info("watchdog: repaired", fields...)
	case saved:
		t.agent.log.Info("done", fields...)
	}
}

// act does what the record's state calls for. A record at rest gets here to be repaired.
func (t *table[Spec, View]) act(ctx context.Context, r *record[Spec]) (next host.State, built bool, err error) {
	if r.State == host.Deleting {
		if err := t.driver.Remove(ctx, r); err != nil {
			return host.Failed, false, fmt.Errorf("could not be deleted; delete it again once this is fixed: %w", err)
		}
		return host.Deleted, false, nil
	}
	next, err = t.driver.Ensure(ctx, r)
	if r.drift != nil && err == nil {
		if left := t.driver.Inspect(ctx, r).problems; left != nil {
			err = errors.New("could not be repaired: " + strings.Join(left, "; "))
		}
	}
	switch {
	case err == nil:
		return next, true, nil
	case r.State != host.Creating || ctx.Err() != nil:
		return host.Failed, r.Built, err
	}
	if leftover := t.driver.Remove(ctx, r); leftover != nil {
		err = fmt.Errorf("%w; the rollback failed too, so delete it: %w", err, leftover)
	}
	return host.Failed, false, err
}

// insist repeats a save under the agent's lock until it works, unless the step is interrupted first.
func (t *table[Spec, View]) insist(ctx context.Context, save func() error) (saved bool) {
	for retry := (wait.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}); ; {
		t.agent.mu.Lock()
		err := ctx.Err()
		if err == nil {
			if err = save(); err != nil {
				t.agent.log.Error("cannot save; will try again", "err", err)
			}
		}
		t.agent.mu.Unlock()
		if err == nil || retry.Sleep(ctx) != nil {
			return err == nil
		}
	}
}
