// Package server puts a provider on the wire: CapacityProvider, Operator, gRPC health and reflection.
package server

import (
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/provider"
)

const (
	// maxRequestBytes is well above the provider's own limits, so that those answer, and with a clearer message.
	maxRequestBytes = 16 << 20
	maxConnections  = 1024
	// Calls past this wait their turn: BigFleet would take a refusal for a failed machine.
	maxCallsPerConnection = 1024
	handshakeTimeout      = 10 * time.Second
	streamWorkers         = 128
	stopPatience          = 10 * time.Second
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

// Server is a gRPC server for whichever provider is active. With none, it is NOT_SERVING and answers UNAVAILABLE.
type Server struct {
	grpc   *grpc.Server
	health *health.Server
	label  string

	// active is held for reading through each call, so that a provider is withdrawn only once its calls are over.
	active   sync.RWMutex
	provider *provider.Provider
	encode   *encoder
}

// New returns a server with no provider yet.
func New(cfg Config) *Server {
	s := &Server{health: health.NewServer(), label: cfg.Label}
	observer := newObserver(cfg.Log, cfg.Metrics)
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.WaitForHandlers(true),
		// Goroutines that are kept have grown their stacks already.
		grpc.NumStreamWorkers(streamWorkers),
		// Logging is outermost, so that a recovered panic is recorded as Internal.
		grpc.ChainUnaryInterceptor(observer.logging, observer.recovery, s.admit),
	}
	if cfg.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(cfg.TLS)))
	}
	s.grpc = grpc.NewServer(options...)
	capacity.RegisterCapacityProviderServer(s.grpc, service{Server: s})
	operator.RegisterOperatorServer(s.grpc, operatorService{Server: s})
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	if cfg.Reflection {
		reflection.Register(s.grpc)
	}
	s.SetProvider(nil)
	return s
}

// SetProvider makes a provider the active one, or with nil none. It returns once the calls to the last one are over.
func (s *Server) SetProvider(p *provider.Provider) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if p != nil {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", state)
	s.health.SetServingStatus(capacity.CapacityProvider_ServiceDesc.ServiceName, state)
	s.active.Lock()
	defer s.active.Unlock()
	s.provider, s.encode = p, &encoder{label: s.label}
}

func (s *Server) whileActive(call func() error) error {
	s.active.RLock()
	defer s.active.RUnlock()
	if s.provider == nil {
		return status.Error(codes.Unavailable, "this provider is not the active one; call the one that is ready")
	}
	return call()
}

// Serve returns once the server has stopped. Connections past the limit wait.
func (s *Server) Serve(listener net.Listener) error {
	return s.grpc.Serve(netutil.LimitListener(listener, maxConnections))
}

// Stop turns health to NOT_SERVING, then lets calls in flight finish. Streams that never end, such as health watches, are cut.
func (s *Server) Stop() {
	s.health.Shutdown()
	impatience := time.AfterFunc(stopPatience, s.grpc.Stop)
	defer impatience.Stop()
	s.grpc.GracefulStop()
}
