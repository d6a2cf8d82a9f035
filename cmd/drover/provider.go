package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"

	"drover/internal/provider"
	"drover/internal/provider/server"
	"drover/internal/store"
	"drover/internal/store/etcd"
	"drover/internal/telemetry"
	"drover/internal/tlsconf"
)

func newProviderCommand() *cobra.Command {
	var flags providerFlags
	cmd := &cobra.Command{
		Use:   "provider",
		Short: "Serve BigFleet's CapacityProvider contract",
		Example: `  drover provider --use-fake-backend
  drover provider --hosts hosts.yaml --instance-types types.yaml --offerings offerings.yaml
  drover provider --proxmox-api-url https://pve1:8006 --proxmox-ca-file pve-root-ca.pem \
    --proxmox-token-id 'drover@pve!provider' --proxmox-token-file token --proxmox-pool drover \
    --nodes pve1,pve2 --offerings offerings.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := runProvider(cmd.Context(), &flags)
			if cmd.Context().Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(cmd.Context()))) {
				return nil // asked to stop
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	flags.register(cmd.Flags())
	return cmd
}

// daemon is the parts of `drover provider` that last from its start to its end, through any number of terms as leader.
type daemon struct {
	*providerFlags
	log       *slog.Logger
	offerings []provider.Offering
	probes    *telemetry.Server
	listener  net.Listener
	server    *server.Server
	// serve starts the gRPC server, the first time it is called.
	serve func()
	// backendFor returns the backend for a term.
	backendFor func(term context.Context) provider.Backend
	// term is the latest one in etcd.
	term atomic.Pointer[etcd.Term]
}

func runProvider(ctx context.Context, f *providerFlags) (err error) {
	d := &daemon{providerFlags: f, log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: f.logLevel}))}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // most of the heap is the fleet, which lasts, so a little headroom goes a long way
	}
	if err := f.resolve(); err != nil {
		return err
	}
	if d.offerings, err = f.catalog.Offerings(); err != nil {
		return err
	}
	serving := server.Config{Label: f.label, Reflection: f.reflection, Log: d.log}
	if f.tls.Cert != "" {
		if serving.TLS, err = tlsconf.Server(f.tls, d.log, "h2"); err != nil {
			return err
		}
	}

	if d.listener, err = net.Listen("tcp", f.addr); err != nil {
		return fmt.Errorf("listen on %s: %w", f.addr, err)
	}
	defer d.listener.Close()
	if d.probes, err = telemetry.Start(f.metricsAddr, d.log); err != nil {
		return err
	}
	defer d.probes.Close()
	if err := d.openBackend(ctx); err != nil {
		return err
	}

	serving.Metrics = d.probes.Registry
	d.server = server.New(serving)
	defer d.server.Stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d.serve = sync.OnceFunc(func() { go func() { fail(d.server.Serve(d.listener)) }() })
	if isEtcd(f.state.place) {
		return d.takeTurns(ctx)
	}
	state, sealer, err := d.openLocalState()
	if err != nil {
		return err
	}
	defer state.Close()
	return d.lead(ctx, state, sealer)
}

// lead serves until ctx ends, and returns why it did.
func (d *daemon) lead(ctx context.Context, state store.Store, sealer *store.Sealer) error {
	p, err := provider.Start(ctx, provider.Config{
		Label: d.label, Offerings: d.offerings, Timeouts: d.timeouts, ReconcileInterval: d.reconcileInterval,
		Retention: d.retention, ReimageOnDrain: d.reimage,
		Backend: d.backendFor(ctx), Store: state, Sealer: sealer, Log: d.log, Metrics: d.probes.Registry,
	})
	if err != nil {
		return err
	}
	defer p.Stop()
	d.server.SetProvider(p)
	d.serve()
	d.probes.SetReady(true)
	d.log.Info("serving CapacityProvider", "addr", d.listener.Addr().String(), "provider", d.label, "proxmox_backend", d.backend,
		"security", d.security(), "offerings", len(d.offerings), "zones", zonesOf(d.offerings), "metrics_addr", d.probes.Addr)

	<-ctx.Done()
	d.probes.SetReady(false)
	d.log.Info("shutting down", "cause", context.Cause(ctx))
	d.server.SetProvider(nil)
	return context.Cause(ctx)
}

func zonesOf(offerings []provider.Offering) string {
	var zones []string
	for _, offering := range offerings {
		zones = append(zones, offering.Zone)
	}
	slices.Sort(zones)
	return strings.Join(slices.Compact(zones), ",")
}
