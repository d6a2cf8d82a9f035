package remote

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"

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
		return cli.Errorf(cli.Unreachable, "the provider at %s is unavailable: %s; check that it runs, and --addr and the --tls flags", p.Addr, causeIn(reply.Message()))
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

var connectionError = regexp.MustCompile(`^connection error: desc = "(?:transport: )?(?:Error while dialing: )?(.*)"$`)

// causeIn leaves out gRPC's wrapping.
func causeIn(message string) string { return connectionError.ReplaceAllString(message, "$1") }

// ExplainAgent words an agent's error, and gives it an exit code. Other errors pass unchanged.
func ExplainAgent(client *host.Client, err error) error {
	if cli.CodeOf(err) != cli.Failed {
		return err // explained already
	}
	if errors.Is(err, context.Canceled) {
		return cli.Errorf(cli.Interrupted, "interrupted")
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return cli.Errorf(cli.Unreachable, "the agent at %s is unreachable: %w%s", client.URL, failure.Err, tlsHint(failure.Err))
	}
	if refusal, ok := errors.AsType[*host.Error](err); ok && strings.HasPrefix(refusal.Message, "unexpected reply") && refusal.Status < http.StatusInternalServerError {
		return cli.Errorf(cli.Unreachable, "%s does not answer as an agent does (%w); check its port, and whether it needs https", client.URL, err)
	}
	switch host.StatusOf(err) {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge:
		return cli.Errorf(cli.Usage, "%w", err)
	case http.StatusUnauthorized:
		return cli.Errorf(cli.Denied, "the agent at %s wants the token from its api.token_file, /var/lib/drover/token by default; give it with --agent-token-file or $%s",
			client.URL, tokenVariable)
	case http.StatusForbidden:
		return cli.Errorf(cli.Denied, "%w", err)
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

func tlsHint(err error) string {
	switch text := err.Error(); {
	case strings.Contains(text, "x509:"):
		return "; give the CA of its certificate with --agent-ca, and use a name that is on the certificate"
	case strings.Contains(text, "remote error: tls"):
		return "; give a certificate that its api.tls.client_ca signed, with --agent-cert and --agent-key"
	}
	return ""
}
