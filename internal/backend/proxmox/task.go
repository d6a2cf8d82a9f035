package proxmox

import (
	"context"
	"fmt"
	"strings"
	"time"

	"drover/internal/pve"
)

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
