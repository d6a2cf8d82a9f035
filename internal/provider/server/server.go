// Package server puts a provider on the wire: CapacityProvider, Operator, gRPC health and reflection.
package server

import (
	"crypto/tls"
	"log/slog"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/provider"
)

const (
	// maxRequestBytes is well above the provider's own limits, so that those answer, and with a clearer message.
	maxRequestBytes = 16 << 20
	streamWorkers   = 128
	stopPatience    = 10 * time.Second
)

// Config is how to serve.
type Config struct {
	// Label is the provider's name in host references.
	Label string
	// TLS is nil for plaintext.
	TLS        *tls.Config
	Reflection bool
	Log        *slog.Logger
	Metrics    prometheus.Registerer
}

// Server is a gRPC server for one provider.
type Server struct {
	grpc   *grpc.Server
	health *health.Server
}

// New returns a server whose health is SERVING.
func New(p *provider.Provider, cfg Config) *Server {
	observer := newObserver(cfg.Log, cfg.Metrics)
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.WaitForHandlers(true),
		// Goroutines that are kept have grown their stacks already.
		grpc.NumStreamWorkers(streamWorkers),
		// Logging is outermost, so that a recovered panic is recorded as Internal.
		grpc.ChainUnaryInterceptor(observer.logging, observer.recovery),
	}
	if cfg.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(cfg.TLS)))
	}
	s := &Server{grpc: grpc.NewServer(options...), health: health.NewServer()}
	capacity.RegisterCapacityProviderServer(s.grpc, &service{provider: p, encode: encoder{label: cfg.Label}})
	operator.RegisterOperatorServer(s.grpc, &operatorService{provider: p})
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.health.SetServingStatus(capacity.CapacityProvider_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	if cfg.Reflection {
		reflection.Register(s.grpc)
	}
	return s
}

// Serve returns once the server has stopped.
func (s *Server) Serve(listener net.Listener) error { return s.grpc.Serve(listener) }

// Stop turns health to NOT_SERVING, then lets calls in flight finish. Streams that never end, such as health watches, are cut.
func (s *Server) Stop() {
	s.health.Shutdown()
	impatience := time.AfterFunc(stopPatience, s.grpc.Stop)
	defer impatience.Stop()
	s.grpc.GracefulStop()
}
