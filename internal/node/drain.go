package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/provider"
)

const (
	exitNotFound = 127
	// Bounds on the pods in one call and in one message.
	maxEvictions = 128
	maxPodsNamed = 10
	// exitPatience multiplies the patience once every eviction is accepted, since a kubelet may be slow to clean up.
	exitPatience = 5
)

// Drain moves the pods off the node, then takes the guest out of its cluster.
func (c Config) Drain(ctx context.Context, guest Guest, op *provider.Operation) error {
	if !op.Progress.Drained {
		if err := c.empty(ctx, guest, op); err != nil {
			return fmt.Errorf("drain guest %s: %w", guest, err)
		}
		// The reset removes the credential, after which nobody could tell that the node was empty.
		progress := op.Progress
		progress.Drained = true
		if err := op.Save(progress); err != nil {
			return fmt.Errorf("record the drain of guest %s: %w", guest, err)
		}
	}
	reset, args := resetScript, c.kubeArgs(op)
	if c.ResetCommand != "" {
		reset, args = commandScript, c.kubeArgs(op, "reset", c.ResetCommand)
	}
	if err := reset.await(ctx, guest, nil, args...); err != nil {
		return fmt.Errorf("take guest %s out of its cluster: %w", guest, err)
	}
	return nil
}

func (c Config) empty(ctx context.Context, guest Guest, op *provider.Operation) error {
	if c.DrainCommand != "" {
		return commandScript.await(ctx, guest, nil, c.kubeArgs(op, "drain", c.DrainCommand)...)
	}
	var (
		evict      []string
		obstacle   error
		fewest     = math.MaxInt
		progressed = time.Now()
	)
	for pause := newPause(); ; {
		step := "evict"
		if fewest == math.MaxInt {
			step = "drain"
		}
		result, err := drainScript.run(ctx, guest, "", c.kubeArgs(op, append([]string{step}, evict...)...)...)
		if err != nil {
			return gaveUp(err, obstacle)
		}
		pods, listed := podsLeft(result)
		patience := c.DrainPatience
		switch {
		case result.ExitCode == exitNotFound:
			return exitError(result.ExitCode, result.Stderr, nil)
		case !listed:
			obstacle = fmt.Errorf("cannot tell which pods are left: %w", exitError(result.ExitCode, result.Stderr, nil))
		case len(pods) == 0:
			return nil
		default:
			obstacle, evict = blockedBy(pods, result.Stderr), evictable(pods)
			if steps := stepsLeft(pods); steps < fewest {
				fewest, progressed = steps, time.Now()
			}
			if len(evict) == 0 {
				patience *= exitPatience
			}
		}
		if stalled := time.Since(progressed); stalled-patience > op.Grace {
			return fmt.Errorf("no pod has left for %s: %w", stalled.Round(time.Second), obstacle)
		}
		if err := pause.Sleep(ctx); err != nil {
			return fmt.Errorf("await agent exec: %w", gaveUp(err, obstacle))
		}
	}
}

// graceSeconds is at least 1, because Kubernetes takes 0 to mean forgetting a pod without waiting for it to stop.
func graceSeconds(grace time.Duration) string {
	return strconv.Itoa(int(min(max(math.Ceil(grace.Seconds()), 1), math.MaxInt32)))
}

type pod struct {
	name        string // namespace/name
	terminating bool
}

// podsLeft reads drain.sh's list and returns the pods that stand in a drain's way. Only a whole list counts.
func podsLeft(result Result) (pods []pod, listed bool) {
	list, whole := strings.CutSuffix(strings.TrimSpace(result.Stdout), "end-of-list")
	if result.ExitCode != 0 || !whole {
		return nil, false
	}
	for line := range strings.Lines(list) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		has := func(mark string) bool { return slices.Contains(strings.Fields(rest), mark) }
		if name != "" && !has("owner=DaemonSet") && !has("mirror") && !has("Succeeded") && !has("Failed") {
			pods = append(pods, pod{name: name, terminating: has("terminating")})
		}
	}
	return pods, true
}

// stepsLeft counts evictions as well as exits, because a pod's grace period begins only with its eviction.
func stepsLeft(pods []pod) int {
	steps := len(pods)
	for _, p := range pods {
		if !p.terminating {
			steps++
		}
	}
	return steps
}

func evictable(pods []pod) []string {
	var names []string
	for _, p := range pods {
		if !p.terminating && len(names) < maxEvictions {
			names = append(names, p.name)
		}
	}
	return names
}

func blockedBy(pods []pod, complaints string) error {
	var names []string
	for _, p := range pods[:min(len(pods), maxPodsNamed)] {
		if p.terminating {
			p.name += " (terminating)"
		}
		names = append(names, p.name)
	}
	message := "pods left on the node: " + strings.Join(names, ", ")
	if more := len(pods) - len(names); more > 0 {
		message += fmt.Sprintf(" and %d more", more)
	}
	if reason := excerpt(complaints, nil); reason != "" {
		message += ": " + reason
	}
	if strings.Contains(complaints, "disruption budget") {
		message += " (relax the PodDisruptionBudget, or allow a longer grace period)"
	}
	return errors.New(message)
}
