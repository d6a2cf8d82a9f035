package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"drover/api/host"
	"drover/internal/wait"
)

const (
	inspectTimeout = 30 * time.Second
	// parallelVPCs is how many are rebuilt or inspected at once.
	parallelVPCs = 8
)

// findings are how the host differs from a record.
type findings struct {
	problems []string
	// outage is the problem, if any, that makes it untrue to call the resource running.
	outage string
	// restartable says that starting the resource again would end the outage.
	restartable bool
}

func (a *Agent) eachVPC(visit func(name string)) {
	a.mu.Lock()
	names := slices.Collect(maps.Keys(a.VPCs.records))
	a.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(parallelVPCs)
	for _, name := range names {
		group.Go(func() error { visit(name); return nil })
	}
	_ = group.Wait() // no visit fails
}

// keepWatch patrols once after every start, and from then on if the watchdog is enabled.
func (a *Agent) keepWatch() {
	for first := true; ; first = false {
		if first || a.cfg.Watchdog.Enabled {
			startRepairs(a.Images.examineAll(a.running, func(*record[imageSpec]) bool { return true }))
			a.eachVPC(a.patrol)
			a.metrics.patrols.Inc()
		}
		if wait.Sleep(a.running, time.Duration(a.cfg.Watchdog.IntervalSeconds)*time.Second) != nil {
			return
		}
	}
}

func (a *Agent) helperExited(vpc string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spawn(func() {
		// The pause keeps a helper that cannot run from being restarted in a tight loop.
		if wait.Sleep(a.running, 200*time.Millisecond) == nil {
			a.patrol(vpc)
		}
	})
}

// patrol inspects all of a VPC before repairing any of it, since one repair may hide the need for another.
func (a *Agent) patrol(vpc string) {
	ctx := a.running
	mappings := func(r *record[mappingSpec]) bool { return r.Spec.VPC == vpc }
	startRepairs(slices.Concat(
		[]func(){a.VPCs.examine(ctx, vpc)},
		a.Subnets.examineAll(ctx, subnetsIn(vpc)),
		a.SecurityGroups.examineAll(ctx, groupsIn(vpc)),
		a.VMs.examineAll(ctx, func(r *record[vmSpec]) bool { return r.Spec.VPC == vpc }),
		a.PortForwards.examineAll(ctx, mappings),
		a.FloatingIPs.examineAll(ctx, mappings),
	))
}

func startRepairs(repairs []func()) {
	for _, repair := range repairs {
		if repair != nil {
			repair()
		}
	}
}

func (t *table[Spec, View]) examineAll(ctx context.Context, match func(*record[Spec]) bool) (repairs []func()) {
	t.agent.mu.Lock()
	names := t.names(match)
	t.agent.mu.Unlock()
	for _, name := range names {
		repairs = append(repairs, t.examine(ctx, name))
	}
	return repairs
}

// examine inspects a resource that is at rest and publishes the findings. It returns what starts the repair, if one is due.
func (t *table[Spec, View]) examine(ctx context.Context, name string) (repair func()) {
	a := t.agent
	a.mu.Lock()
	r := t.records[name]
	atRest := r != nil && r.Built && !r.moving() && t.workers[name] == nil
	a.mu.Unlock()
	if !atRest || ctx.Err() != nil {
		return nil
	}
	inspection, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	found := t.driver.Inspect(inspection, r)

	a.mu.Lock()
	defer a.mu.Unlock()
	if t.records[name] != r || t.workers[name] != nil || ctx.Err() != nil {
		return nil
	}
	t.publish(r, found)
	// A resource in error with nothing wrong any more is taken through a repair too, which clears the error.
	if found.problems == nil && r.State != host.Failed || found.problems != nil && !a.cfg.Watchdog.Repair {
		return nil
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if t.workers[name] == nil {
			t.kick(name)
		}
	}
}

// publish shows findings without storing them: after a restart they are found again.
func (t *table[Spec, View]) publish(r *record[Spec], found findings) {
	a := t.agent
	for _, problem := range found.problems {
		a.log.Error("watchdog: inconsistency detected", "kind", t.kind, "name", r.Name, "problem", problem)
		if !slices.Contains(r.drift, problem) {
			a.metrics.findings.WithLabelValues(t.kind).Inc()
		}
	}
	shown := *r
	shown.drift = found.problems
	if found.restartable && a.cfg.Watchdog.Repair {
		shown.State, shown.Error = host.Starting, ""
	} else if found.outage != "" {
		shown.State, shown.Error = host.Failed, found.outage
	}
	t.show(&shown)
}
