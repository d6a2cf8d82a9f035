// Package remote connects commands to a provider and to agents, and words what goes wrong.
package remote

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"drover/internal/cli"
	"drover/internal/tlsconf"
)

// CallTimeout bounds a call that a server answers at once.
const CallTimeout = 30 * time.Second

// Provider is the flags of a command that calls a provider.
type Provider struct {
	Addr string
	tls  tlsconf.Files
}

func (p *Provider) Register(flags *pflag.FlagSet) {
	flags.StringVar(&p.Addr, "addr", "127.0.0.1:9000", "the provider's gRPC address")
	flags.StringVar(&p.tls.CA, "tls-ca", "", "PEM CA of the provider's certificate; turns TLS on")
	flags.StringVar(&p.tls.Cert, "tls-cert", "", "PEM client certificate, for bigfleet://admin")
	flags.StringVar(&p.tls.Key, "tls-key", "", "PEM key of --tls-cert")
	cli.Share(flags, "addr", "tls-ca", "tls-cert", "tls-key")
}

// Dial returns a connection whose unary calls have a time limit, and whose errors have been through Explain.
func (p *Provider) Dial() (*grpc.ClientConn, error) {
	if (p.tls.Cert == "") != (p.tls.Key == "") {
		return nil, cli.Errorf(cli.Usage, "--tls-cert and --tls-key go together")
	}
	if strings.HasPrefix(p.Addr, "http://") || strings.HasPrefix(p.Addr, "https://") {
		return nil, cli.Errorf(cli.Usage, "--addr is HOST:PORT, not a URL; --tls-ca turns TLS on")
	}
	retry := backoff.DefaultConfig
	retry.MaxDelay = 2 * time.Second // someone is watching for it to come back
	return Dial(p.Addr, p.tls, grpc.WithUnaryInterceptor(p.call), grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: CallTimeout}))
}

// Dial returns a plain connection to a provider, with TLS if any file is given.
func Dial(addr string, files tlsconf.Files, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if files != (tlsconf.Files{}) {
		config, err := tlsconf.Client(files)
		if err != nil {
			return nil, cli.Errorf(cli.Usage, "%w", err)
		}
		security = credentials.NewTLS(config)
	}
	return grpc.NewClient(addr, append(options, grpc.WithTransportCredentials(security), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256<<20)))...)
}

func (p *Provider) call(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return p.Explain(invoke(ctx, method, in, out, conn, options...))
}
