package server

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/internal/provider"
)

func TestPanicIsRecoveredAndRecordedAsInternal(t *testing.T) {
	var log strings.Builder
	registry := prometheus.NewRegistry()
	s := New(Config{Log: slog.New(slog.NewTextHandler(&log, nil)), Metrics: registry})
	s.SetProvider(&provider.Provider{}) // which was never started, so every handler panics
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- s.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()

	_, err = capacity.NewCapacityProviderClient(conn).List(t.Context(), &capacity.ListFilter{})
	require.Equal(t, codes.Internal, status.Code(err))
	s.Stop()
	require.NoError(t, <-served)

	require.Contains(t, log.String(), `level=ERROR msg="recovered panic in gRPC handler" method=List`)
	require.Contains(t, log.String(), `level=WARN msg=rpc method=List code=Internal dur_ms=`)
	require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP bigfleet_proxmox_panics_total Panics recovered in gRPC handlers.
# TYPE bigfleet_proxmox_panics_total counter
bigfleet_proxmox_panics_total 1
`), "bigfleet_proxmox_panics_total"))
}
