package hosts

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"

	"drover/api/host"
	"drover/internal/backend"
)

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isFinal(err error) bool {
	if backend.IsFinal(err) || is[*host.FailedError](err) || is[*tls.CertificateVerificationError](err) || errors.Is(err, http.ErrSchemeMismatch) {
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

func (b *Backend) retry(ctx context.Context, what string, step func() error) error {
	return backend.Retry(ctx, b.log, what, isFinal, step)
}
