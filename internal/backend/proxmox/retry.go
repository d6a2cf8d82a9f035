package proxmox

import (
	"context"
	"errors"
	"net/http"
	"time"

	"drover/internal/backend"
	"drover/internal/pve"
	"drover/internal/wait"
)

// doubtfulAttempts is how often a step is tried whose error is known neither to pass nor to last.
const doubtfulAttempts = 4

// passing is an error that waiting cures.
type passing struct{ error }

func (e passing) Unwrap() error { return e.error }

func isPassing(err error) bool {
	_, marked := errors.AsType[passing](err)
	return marked || pve.IsTransient(err) || pve.IsMisplaced(err)
}

func isFinal(err error) bool {
	return backend.IsFinal(err) || pve.IsUntrusted(err) || pve.Status(err) == http.StatusUnauthorized
}

func (b *Backend) retry(ctx context.Context, what string, step func() error) error {
	doubts := 0
	hopeless := func(err error) bool {
		if !isPassing(err) {
			doubts++
		}
		return isFinal(err) || doubts == doubtfulAttempts
	}
	return backend.Retry(ctx, b.log, what, hopeless, step)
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
