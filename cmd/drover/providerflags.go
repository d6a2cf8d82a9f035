package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/provider/catalog"
	"drover/internal/tlsconf"
)

const (
	backendAuto    = "auto"
	backendProxmox = "proxmox"
	backendFake    = "fake"
	backendHosts   = "hosts"
)

type providerFlags struct {
	addr, metricsAddr string
	label             string
	backend           string
	useFake           bool
	nodes             string
	state             stateFlags
	reflection        bool
	reconcileInterval time.Duration
	retention         time.Duration
	reimage           bool
	logLevel          slog.Level
	timeouts          provider.Timeouts
	tls               tlsconf.Files
	catalog           catalog.Source
	proxmox           proxmoxFlags
	hosts             hostsFlags
	guest             func() (node.Config, error)
}

func (f *providerFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.addr, "addr", ":9000", "address of the gRPC server")
	flags.StringVar(&f.metricsAddr, "metrics-addr", ":9090", "address of /metrics, /healthz and /readyz; empty turns them off")
	flags.StringVar(&f.tls.Cert, "tls-cert", "", "PEM certificate of the gRPC server; reloaded when it changes")
	flags.StringVar(&f.tls.Key, "tls-key", "", "PEM key of --tls-cert")
	flags.StringVar(&f.tls.CA, "tls-ca", "", "PEM CA that must have signed each caller's certificate")
	flags.BoolVar(&f.reflection, "reflection", true, "serve gRPC reflection")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")

	flags.StringVar(&f.label, "provider", "proxmox", "label that begins every machine id; give each provider its own")
	flags.StringVar(&f.backend, "proxmox-backend", backendAuto, "proxmox, hosts, fake, or auto to choose by the other flags")
	flags.BoolVar(&f.useFake, "use-fake-backend", false, "make no real VMs")
	flags.StringVar(&f.state.place, "state", "", "state file, or etcd://HOST:PORT[,HOST:PORT]/PREFIX (default: a file under /var/lib/drover for root, else ~/.local/state/drover; none with the fake backend)")
	flags.StringVar(&f.state.keyFile, "state-key-file", "", "file with the key that encrypts bootstrap blobs (default: the state file plus .key; required with etcd)")
	f.state.etcd.register(flags)
	flags.DurationVar(&f.reconcileInterval, "reconcile-interval", 2*time.Minute, "how often to compare the records with the VMs; 0 only at start-up")

	flags.StringVar(&f.nodes, "nodes", "", "comma-separated Proxmox nodes that offerings may use as zones")
	flags.StringVar(&f.catalog.OfferingsFile, "offerings", "", "JSON or YAML file of offerings")
	flags.StringVar(&f.catalog.InstanceTypesFile, "instance-types", "", "JSON or YAML file of instance types")
	flags.IntVar(&f.catalog.SeedCount, "seed-count", 32, "slots to offer when there is no --offerings")
	flags.StringVar(&f.catalog.DefaultZone, "default-zone", "pve", "with no --offerings and no --nodes, the zones are this plus -a and -b")
	flags.IntVar(&f.catalog.TemplateVMID, "template-vmid", 9000, "template for the instance types that name none")
	flags.IntVar(&f.catalog.DiskGiB, "disk-gib", 0, "boot disk size for the instance types that name none; 0 keeps the template's")
	flags.StringVar(&f.catalog.Pricing.ByType, "prices", "", "hourly prices as type=usd,...; they override the rates")
	flags.Float64Var(&f.catalog.Pricing.PerVCPU, "price-per-vcpu-hour", catalog.DefaultPricing.PerVCPU, "hourly rate in USD for a vCPU")
	flags.Float64Var(&f.catalog.Pricing.PerGiB, "price-per-gib-hour", catalog.DefaultPricing.PerGiB, "hourly rate in USD for a GiB of memory")

	flags.DurationVar(&f.timeouts.Create, "create-timeout", provider.DefaultTimeouts.Create, "time limit of Create")
	flags.DurationVar(&f.timeouts.Configure, "configure-timeout", provider.DefaultTimeouts.Configure, "time limit of Configure")
	flags.DurationVar(&f.timeouts.Drain, "drain-timeout", provider.DefaultTimeouts.Drain, "time limit of Drain")
	flags.DurationVar(&f.timeouts.Delete, "delete-timeout", provider.DefaultTimeouts.Delete, "time limit of Delete")

	flags.DurationVar(&f.retention, "failed-retention", provider.DefaultRetention, "how long a FAILED machine is kept before its slot is healed; 0 leaves that to an operator")
	flags.BoolVar(&f.reimage, "reimage-on-drain", false, "end each Drain by replacing the VM with a new one")

	f.hosts.register(flags)
	f.proxmox.register(flags)
	f.guest = addNodeFlags(flags)
}

// resolve checks the flags against each other, and settles the backend and the zones.
func (f *providerFlags) resolve() (err error) {
	if err := catalog.CheckName(f.label); err != nil {
		return fmt.Errorf("--provider %w", err)
	}
	if f.backend, err = f.chooseBackend(); err != nil {
		return err
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(f.nodes, ",", " ")) {
		if !slices.Contains(f.catalog.Zones, name) {
			f.catalog.Zones = append(f.catalog.Zones, name)
		}
	}
	if f.backend == backendHosts {
		f.catalog.ZonesFlag = "--hosts"
		if f.catalog.Zones, err = f.hosts.load(f.catalog.Zones); err != nil {
			return err
		}
	}
	switch t := f.timeouts; {
	case f.backend == backendProxmox && len(f.catalog.Zones) == 0:
		return errors.New("the real Proxmox backend requires --nodes")
	case (f.tls.Cert == "") != (f.tls.Key == ""):
		return errors.New("both --tls-cert and --tls-key are required")
	case f.tls.CA != "" && f.tls.Cert == "":
		return errors.New("--tls-ca set without --tls-cert/--tls-key")
	case min(t.Create, t.Configure, t.Drain, t.Delete) <= 0:
		return errors.New("--create-timeout, --configure-timeout, --drain-timeout and --delete-timeout must be positive")
	}
	return nil
}

// chooseBackend never falls back to the fake: a provider that lost its URL must not report machines that do not exist.
func (f *providerFlags) chooseBackend() (string, error) {
	switch choice := strings.ToLower(strings.TrimSpace(f.backend)); {
	case !slices.Contains([]string{"", backendAuto, backendProxmox, backendHosts, backendFake}, choice):
		return "", fmt.Errorf("--proxmox-backend is %q, and must be auto, proxmox or fake, or hosts with --hosts", f.backend)
	case f.useFake && (choice == backendProxmox || choice == backendHosts):
		return "", errors.New("--use-fake-backend contradicts --proxmox-backend=" + choice)
	case f.useFake || choice == backendFake:
		return backendFake, nil
	case choice == backendProxmox || choice == backendHosts:
		return choice, nil
	case f.hosts.path != "" && f.proxmox.apiURL != "":
		return "", errors.New("--hosts and --proxmox-api-url each choose a backend; drop one, or set --proxmox-backend")
	case f.hosts.path != "":
		return backendHosts, nil
	case f.proxmox.apiURL != "":
		return backendProxmox, nil
	}
	return "", errors.New("no backend: set --proxmox-api-url or --hosts, or --use-fake-backend to run without real VMs")
}

func (f *providerFlags) security() string {
	switch {
	case f.tls.CA != "":
		return "mTLS"
	case f.tls.Cert != "":
		return "TLS"
	}
	return "insecure"
}
