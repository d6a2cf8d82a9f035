package remote

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/api/host"
	"drover/internal/cli"
)

// Explain words a provider's error, and gives it an exit code.
func (p *Provider) Explain(err error) error {
	code, reply := cli.Failed, status.Convert(err)
	switch reply.Code() {
	case codes.OK:
		return nil
	case codes.Unavailable, codes.DeadlineExceeded:
		return cli.Errorf(cli.Unreachable, "the provider at %s is unavailable: %s; check that it runs, and --addr and --tls-ca", p.Addr, reply.Message())
	case codes.Canceled:
		code = cli.Interrupted
	case codes.InvalidArgument:
		code = cli.Usage
	case codes.NotFound:
		code = cli.NotFound
	case codes.Aborted, codes.FailedPrecondition:
		code = cli.Conflict
	case codes.PermissionDenied, codes.Unauthenticated:
		code = cli.Denied
	}
	return cli.Errorf(code, "%s", reply.Message())
}

// ExplainAgent words an agent's error, and gives it an exit code. Other errors pass unchanged.
func ExplainAgent(client *host.Client, err error) error {
	if cli.CodeOf(err) != cli.Failed {
		return err // explained already
	}
	if errors.Is(err, context.Canceled) {
		return cli.Errorf(cli.Interrupted, "interrupted")
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return cli.Errorf(cli.Unreachable, "the agent at %s is unreachable: %w", client.URL, failure.Err)
	}
	switch host.StatusOf(err) {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge:
		return cli.Errorf(cli.Usage, "%w", err)
	case http.StatusUnauthorized, http.StatusForbidden:
		return cli.Errorf(cli.Denied, "%w; give the agent's token with --agent-token-file or $%s", err, tokenVariable)
	case http.StatusConflict:
		return cli.Errorf(cli.Conflict, "%w", err)
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return cli.Errorf(cli.Unreachable, "%w", err)
	}
	if host.CodeOf(err) == host.CodeNotFound {
		return cli.Errorf(cli.NotFound, "%w", err)
	}
	return err
}
