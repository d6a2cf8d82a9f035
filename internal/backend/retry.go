// Package backend is what the real backends share: how they retry, and what they note on a VM about its use.
package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"drover/internal/wait"
)

// ErrGone is wrapped by errors which prove that a machine's VM does not exist.
var ErrGone = errors.New("the VM is gone")

type final struct{ error }

func (e final) Unwrap() error { return e.error }

// Final marks an error that no further attempt cures.
func Final(err error) error { return final{err} }

// IsFinal looks for the mark of Final.
func IsFinal(err error) bool {
	_, marked := errors.AsType[final](err)
	return marked
}

// Retry repeats a step until it succeeds, is hopeless or runs out of time. The step must look before it acts.
func Retry(ctx context.Context, log *slog.Logger, what string, hopeless func(error) bool, step func() error) error {
	var last error
	for pause := (wait.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}); ; {
		err := step()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil && last != nil:
			return fmt.Errorf("%s: %w; before that: %w", what, err, last)
		case ctx.Err() != nil:
			return fmt.Errorf("%s: %w", what, err)
		case hopeless(err):
			return Final(fmt.Errorf("%s: %w", what, err))
		case last == nil || last.Error() != err.Error():
			log.Info("retrying", "step", what, "err", err)
		}
		last = err
		if ended := pause.Sleep(ctx); ended != nil {
			return fmt.Errorf("%s: %w, still waiting on: %w", what, ended, err)
		}
	}
}
