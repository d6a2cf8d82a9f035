package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/backend/fake"
	"drover/internal/backend/hosts"
	"drover/internal/backend/proxmox"
	"drover/internal/cli"
	"drover/internal/cli/ui"
	"drover/internal/doctor"
	"drover/internal/doctor/fleet"
	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/store/etcd"
	"drover/internal/tlsconf"
)

const flagsFix = "drover provider --help  # correct the flag that is named"

// examination is one run of `drover doctor`.
type examination struct {
	providerFlags
	deep      bool
	client    tlsconf.Files
	progress  io.Writer
	offerings []provider.Offering
	report    doctor.Report
}

func newDoctorCommand() *cobra.Command {
	var e examination
	var format ui.Format
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a provider's flags, backend and machines, and say how to fix what is wrong",
		Long:  "Give it the provider's flags. It changes nothing without --deep, and exits with 1 if a check fails.",
		Example: `  drover doctor --hosts hosts.yaml --instance-types types.yaml --offerings offerings.yaml
  drover doctor --deep --proxmox-api-url https://pve1:8006 --proxmox-ca-file pve-root-ca.pem \
    --proxmox-token-id 'drover@pve!provider' --proxmox-token-file token --proxmox-pool drover --nodes pve1,pve2`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{cli.VariablesOf: "drover provider"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			e.progress = cmd.ErrOrStderr()
			e.run(cmd.Context())
			return e.report.Print(cmd.OutOrStdout(), format.JSON)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&e.deep, "deep", false, "also take one throwaway VM of the first offering through its life")
	flags.StringVar(&e.client.CA, "client-ca", "", "PEM CA of a running provider's certificate (default: --tls-ca, or else --tls-cert)")
	flags.StringVar(&e.client.Cert, "client-cert", "", "PEM client certificate, for a running provider that has --tls-ca")
	flags.StringVar(&e.client.Key, "client-key", "", "PEM key of --client-cert")
	e.register(flags)
	format.Register(cmd)
	return cmd
}

func (e *examination) run(ctx context.Context) {
	report := &e.report
	// resolve stops at the first mistake, so those that do not bear on the backend are sought apart.
	report.Passes("flags", (&providerFlags{label: e.label, useFake: true, tls: e.tls, timeouts: e.timeouts}).resolve(), flagsFix)
	report.Passes("flags", e.resolve(), flagsFix)
	guest, err := e.guest()
	report.Passes("flags", err, flagsFix)
	report.OKUnlessFaulted("flags", "the backend is "+e.backend)

	e.offerings, err = e.catalog.Offerings()
	if report.Passes("offerings", err, "# correct that entry of --offerings or --instance-types, or add its node to --nodes") {
		report.OK("offerings", fmt.Sprintf("%d in %s", len(e.offerings), zonesOf(e.offerings)))
	}
	if e.tls.Cert != "" && e.tls.Key != "" {
		report.ServerCertificate("grpc tls", e.tls)
	}
	e.checkState(ctx, e.checkServer(ctx))

	backend, diagnose, err := e.newBackend(e.label, guest)
	if err != nil {
		report.Fail("backend", err.Error(), doctor.FixFor(err.Error(), proxmox.Remedies, flagsFix))
	} else if backend != nil {
		diagnose(ctx, e.offerings, report)
	}
	if !e.deep {
		return
	}
	if backend, _, _ = e.newBackend(fleet.ThrowawayLabel, fleet.TrialGuest(guest)); backend == nil || report.Blocks(e.neededForDeep) {
		report.Warn("deep", "skipped, since it could not work", "# fix the failures above first")
		return
	}
	fleet.Trial{Backend: backend, Offering: e.offerings[0], Guest: guest, Timeouts: e.timeouts, Progress: e.progress}.Run(ctx, report)
}

// neededForDeep picks the checks without which a throwaway VM could not be made, or not be removed.
func (e *examination) neededForDeep(check string) bool {
	return slices.Contains([]string{"flags", "offerings", "api", "privileges", "pool"}, check) ||
		len(e.offerings) > 0 && check == "zone "+e.offerings[0].Zone
}

type diagnosis func(context.Context, []provider.Offering, *doctor.Report)

// newBackend returns nil if the flags do not settle one.
func (e *examination) newBackend(label string, guest node.Config) (provider.Backend, diagnosis, error) {
	log := slog.New(slog.NewTextHandler(e.progress, &slog.HandlerOptions{Level: e.logLevel}))
	switch e.backend {
	case backendFake:
		return &fake.Backend{}, func(_ context.Context, _ []provider.Offering, report *doctor.Report) {
			report.Warn("backend", "it is the fake one: no machine is real", "# for real ones, set --proxmox-api-url or --hosts")
		}, nil
	case backendProxmox:
		backend, err := e.proxmox.backend(label, guest, log)
		if err != nil {
			return nil, nil, err
		}
		return backend, backend.Diagnose, nil
	case backendHosts:
		// A file that cannot be loaded has been reported with the flags.
		if _, err := e.hosts.load(nil); err == nil {
			backend, err := hosts.New(hosts.Config{File: e.hosts.file, Label: label, Guest: guest, Log: log})
			if err != nil {
				return nil, nil, err
			}
			return backend, backend.Diagnose, nil
		}
	}
	return nil, nil, nil
}

func (e *examination) checkServer(ctx context.Context) (running bool) {
	client := e.client
	client.CA = cmp.Or(client.CA, e.tls.CA, e.tls.Cert)
	server := fleet.Server{Addr: e.addr, MetricsAddr: e.metricsAddr, Client: client, MayStandBy: isEtcd(e.state.place), CreateTimeout: e.timeouts.Create}
	return server.Diagnose(ctx, &e.report)
}

func (e *examination) checkState(ctx context.Context, running bool) {
	report, path, rehearsal := &e.report, e.state.place, fleet.Rehearsal{Label: e.label, Offerings: e.offerings}
	switch {
	case isEtcd(path):
		sealer, err := e.sharedSealer()
		report.Passes("state key", err, "(umask 077; set -C; openssl rand -hex 32 >state.key)  # for a new fleet; give each provider the same --state-key-file")
		if cluster, err := e.state.etcd.cluster(path); report.Passes("state", err, flagsFix) {
			fleet.SharedState{Rehearsal: rehearsal, Cluster: cluster, Sealer: sealer}.Diagnose(ctx, report)
		}
		return
	case strings.Contains(path, "://"):
		report.Fail("state", "--state must be a file, or begin with "+etcd.Scheme, flagsFix)
		return
	case path == "" && e.backend == backendFake:
		return
	case path == "":
		var err error
		if path, err = defaultStatePath(e.label); !report.Passes("state", err, "# set --state") {
			return
		}
	}
	fleet.StateFile{Rehearsal: rehearsal, Path: path, KeyFile: cmp.Or(e.state.keyFile, path+".key")}.Diagnose(ctx, report, running)
}
