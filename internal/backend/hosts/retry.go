package hosts

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"drover/api/host"
	"drover/internal/wait"
)

// final is an error that no further attempt cures.
type final struct{ error }

func (e final) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isFinal(err error) bool {
	if is[final](err) || is[*host.FailedError](err) || is[*tls.CertificateVerificationError](err) || errors.Is(err, http.ErrSchemeMismatch) {
		return true
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Op == "remote error" // a TLS alert, as for a missing client certificate
	}
	switch host.StatusOf(err) {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusUnprocessableEntity:
		return true
	case http.StatusConflict:
		// These two mean that somebody else was quicker, which the next look shows.
		return host.CodeOf(err) != host.CodeNameTaken && host.CodeOf(err) != host.CodeAddressInUse
	}
	return false
}

// retry repeats a step until it succeeds, fails for good or runs out of time. The step must look before it acts.
func (b *Backend) retry(ctx context.Context, what string, step func() error) error {
	var last error
	for pause := (wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}); ; {
		err := step()
		switch {
		case err == nil:
			return nil
		case isFinal(err):
			return fmt.Errorf("%s: %w", what, err)
		case ctx.Err() == nil && (last == nil || last.Error() != err.Error()):
			b.log.Info("retrying", "step", what, "err", err)
			last = err
		case last == nil:
			last = err
		}
		if ended := pause.Sleep(ctx); ended != nil {
			return fmt.Errorf("%s: %w, still waiting on: %w", what, ended, last)
		}
	}
}
