package server

import (
	"context"
	"log/slog"
	"path"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/internal/provider"
)

// observer is the interceptors in front of every unary call.
type observer struct {
	log      *slog.Logger
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	panics   prometheus.Counter
}

func newObserver(log *slog.Logger, registry prometheus.Registerer) *observer {
	auto := promauto.With(prometheus.WrapRegistererWithPrefix(provider.MetricPrefix, registry))
	return &observer{
		log:      log,
		requests: auto.NewCounterVec(prometheus.CounterOpts{Name: "grpc_requests_total", Help: "gRPC calls."}, []string{"method", "code"}),
		duration: auto.NewHistogramVec(prometheus.HistogramOpts{Name: "grpc_request_duration_seconds", Help: "Time taken to answer gRPC calls."}, []string{"method"}),
		panics:   auto.NewCounter(prometheus.CounterOpts{Name: "panics_total", Help: "Panics recovered in gRPC handlers."}),
	}
}

func (o *observer) logging(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	began := time.Now()
	reply, err := handler(ctx, req)
	took, method, code := time.Since(began), path.Base(info.FullMethod), status.Code(err).String()
	o.requests.WithLabelValues(method, code).Inc()
	o.duration.WithLabelValues(method).Observe(took.Seconds())

	level := slog.LevelDebug
	lifecycle, isLifecycle := req.(interface{ GetMachineId() string })
	if err != nil {
		level = slog.LevelWarn
	} else if isLifecycle && method != "History" {
		level = slog.LevelInfo
	}
	if !o.log.Enabled(ctx, level) {
		return reply, err
	}
	fields := []slog.Attr{slog.String("method", method), slog.String("code", code), slog.Int64("dur_ms", took.Milliseconds())}
	if isLifecycle {
		id := lifecycle.GetMachineId()
		fields = append(fields, slog.String("machine", id[:min(len(id), provider.MaxNameBytes)]))
	}
	if err != nil {
		fields = append(fields, slog.String("err", status.Convert(err).Message()))
	}
	o.log.LogAttrs(ctx, level, "rpc", fields...)
	return reply, err
}

func (o *observer) recovery(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			o.panics.Inc()
			o.log.Error("recovered panic in gRPC handler", "method", path.Base(info.FullMethod), "panic", cause, "stack", string(debug.Stack()))
			reply, err = nil, status.Error(codes.Internal, "the handler panicked; the provider's log has the details")
		}
	}()
	return handler(ctx, req)
}
