package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"drover/internal/pve"
	"drover/internal/wait"
)

// doubtfulAttempts is how often a step is tried whose error is known neither to pass nor to last.
const doubtfulAttempts = 4

// passing is an error that waiting cures.
type passing struct{ error }

func (e passing) Unwrap() error { return e.error }

// final is an error that no further attempt cures.
type final struct{ error }

func (e final) Unwrap() error { return e.error }

func isPassing(err error) bool {
	_, marked := errors.AsType[passing](err)
	return marked || pve.IsTransient(err) || pve.IsMisplaced(err)
}

func isFinal(err error) bool {
	_, marked := errors.AsType[final](err)
	return marked || pve.IsUntrusted(err) || pve.Status(err) == http.StatusUnauthorized
}

// retry repeats a step until it succeeds, fails for good or runs out of time. The step must look before it acts.
func (b *Backend) retry(ctx context.Context, what string, step func() error) error {
	pause := wait.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	var last error
	for doubts := 0; ; {
		err := step()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			if last != nil {
				err = fmt.Errorf("%w; before that: %w", err, last)
			}
			return fmt.Errorf("%s: %w", what, err)
		case isFinal(err):
			return final{fmt.Errorf("%s: %w", what, err)}
		case !isPassing(err):
			if doubts++; doubts == doubtfulAttempts {
				return final{fmt.Errorf("%s: %w", what, err)}
			}
		}
		if last == nil || last.Error() != err.Error() {
			b.log.Info("retrying", "step", what, "err", err)
		}
		last = err
		if ended := pause.Sleep(ctx); ended != nil {
			return fmt.Errorf("%s: %w, still waiting on: %w", what, ended, err)
		}
	}
}

// retryBriefly is for reads that have no deadline to wait for, and whose failure somebody should hear of.
func retryBriefly[T any](ctx context.Context, read func() (T, error)) (T, error) {
	pause := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		value, err := read()
		if !isPassing(err) || pve.IsNodeDown(err) || attempt == doubtfulAttempts || pause.Sleep(ctx) != nil {
			return value, err
		}
	}
}

func pollPause() wait.Backoff { return wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second} }

// await waits for a task's end, and returns a *pve.TaskError if it failed.
// Any other error leaves the outcome open.
func (b *Backend) await(ctx context.Context, task pve.UPID) error {
	status, err := b.awaitEnd(ctx, task)
	if err != nil || status.ExitStatus == "OK" {
		return err
	}
	log := b.taskLog(ctx, task)
	if !status.Succeeded() {
		return &pve.TaskError{UPID: task, ExitStatus: status.ExitStatus, Log: log}
	}
	for _, line := range log {
		if strings.HasPrefix(line, "WARN") {
			b.log.Warn("Proxmox task succeeded with a warning", "task", task, "warning", line)
		}
	}
	return nil
}

func (b *Backend) awaitEnd(ctx context.Context, task pve.UPID) (pve.TaskStatus, error) {
	var last error
	for pause, began := pollPause(), time.Now(); ; {
		// Most tasks take seconds, and the storage may stand idle until their end is seen.
		pause.Max = min(max(time.Since(began)/10, 250*time.Millisecond), time.Second)
		if ended := pause.Sleep(ctx); ended != nil {
			if last != nil {
				ended = fmt.Errorf("%w, after: %w", ended, last)
			}
			return pve.TaskStatus{}, fmt.Errorf("wait for task %s: %w", task, ended)
		}
		status, err := b.api.TaskStatus(ctx, task)
		switch {
		case err == nil && status.Ended():
			return status, nil
		case ctx.Err() != nil:
		case err != nil && !pve.IsTransient(err), pve.IsNodeDown(err):
			// HA may bring the VM up elsewhere, which only a fresh look will show.
			return status, fmt.Errorf("wait for task %s: %w", task, err)
		default:
			last = err
		}
	}
}

// taskLog only adds detail to an outcome that is already known, so it does without if need be.
func (b *Backend) taskLog(ctx context.Context, task pve.UPID) []string {
	log, _ := retryBriefly(ctx, func() ([]string, error) { return b.api.TaskLog(ctx, task) })
	return log
}

// isForgotten reports whether the node no longer knows a task, which has therefore ended.
func isForgotten(err error) bool { return pve.Says(err, "no such task") }
