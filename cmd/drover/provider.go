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

	"github.com/spf13/cobra"

	"drover/internal/backend/fake"
	"drover/internal/backend/proxmox"
	"drover/internal/provider"
	"drover/internal/provider/server"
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
			if cmd.Context().Err() != nil && errors.Is(err, context.Canceled) {
				return nil // asked to stop while still starting
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	flags.register(cmd.Flags())
	return cmd
}

func runProvider(ctx context.Context, f *providerFlags) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: f.logLevel}))
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // most of the heap is the fleet, which lasts, so a little headroom goes a long way
	}
	if err := f.resolve(); err != nil {
		return err
	}
	offerings, err := f.catalog.Offerings()
	if err != nil {
		return err
	}
	serving := server.Config{Label: f.label, Reflection: f.reflection, Log: log}
	if f.tls.Cert != "" {
		if serving.TLS, err = tlsconf.Server(f.tls, log, "h2"); err != nil {
			return err
		}
	}

	listener, err := net.Listen("tcp", f.addr)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", f.addr, err)
	}
	defer listener.Close()
	probes, err := telemetry.Start(f.metricsAddr, log)
	if err != nil {
		return err
	}
	defer probes.Close()
	serving.Metrics = probes.Registry

	backend, err := f.openBackend(ctx, offerings, log)
	if err != nil {
		return err
	}
	state, sealer, err := f.openState(log)
	if err != nil {
		return err
	}
	defer state.Close()
	p, err := provider.Start(ctx, provider.Config{
		Label: f.label, Offerings: offerings, Timeouts: f.timeouts, ReconcileInterval: f.reconcileInterval,
		Retention: f.retention, ReimageOnDrain: f.reimage,
		Backend: backend, Store: state, Sealer: sealer, Log: log, Metrics: probes.Registry,
	})
	if err != nil {
		return err
	}
	defer p.Stop()

	grpcServer := server.New(p, serving)
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()
	probes.SetReady(true)
	log.Info("serving CapacityProvider", "addr", listener.Addr().String(), "provider", f.label, "proxmox_backend", f.backend,
		"security", f.security(), "offerings", len(offerings), "zones", zonesOf(offerings), "metrics_addr", probes.Addr)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	probes.SetReady(false)
	log.Info("shutting down")
	grpcServer.Stop()
	return err
}

func (f *providerFlags) openBackend(ctx context.Context, offerings []provider.Offering, log *slog.Logger) (provider.Backend, error) {
	guest, err := f.guest()
	if err != nil {
		return nil, err
	}
	if f.backend == backendFake {
		log.Warn("using the fake backend: no machine is real")
		return &fake.Backend{}, nil
	}
	if f.backend == backendHosts {
		return f.hosts.open(ctx, f.label, guest, offerings, log)
	}
	backend, err := f.proxmox.backend(f.label, guest, log)
	if err != nil {
		return nil, err
	}
	var placements []proxmox.Placement
	for _, offering := range offerings {
		placements = append(placements, proxmox.Placement{Type: offering.Type, Zone: offering.Zone})
	}
	err = backend.Check(ctx, placements)
	// An outage is no reason to stay down: BigFleet still needs the list of machines.
	if errors.Is(err, proxmox.ErrUnreachable) {
		log.Warn("skipping the start-up check", "err", err)
		return backend, nil
	}
	return backend, err
}

func zonesOf(offerings []provider.Offering) string {
	var zones []string
	for _, offering := range offerings {
		zones = append(zones, offering.Zone)
	}
	slices.Sort(zones)
	return strings.Join(slices.Compact(zones), ",")
}
