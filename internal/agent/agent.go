// Package agent keeps the records of a host's VPCs, subnets, images and VMs, and makes the host match them.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"drover/api/host"
	"drover/internal/agent/config"
	"drover/internal/agent/network"
	"drover/internal/agent/services"
	"drover/internal/host/image"
	"drover/internal/host/qemu"
	"drover/internal/host/warmstate"
	"drover/internal/store"
)

// The stored format: a record as JSON under "<kind>/<name>".
const (
	formatOwner   = "drover agent"
	formatVersion = 1
)

// Agent is one host. Its exported collections are how callers read and delete resources.
type Agent struct {
	VPCs    *vpcTable
	Subnets *subnetTable
	Images  *imageTable
	VMs     *vmTable

	WarmImages     *warmTable
	SecurityGroups *groupTable
	PortForwards   *forwardTable
	FloatingIPs    *floatingTable

	cfg     *config.Config
	log     *slog.Logger
	store   store.Store
	sealer  *store.Sealer
	metrics *metrics

	network   *network.Host
	services  *services.Manager
	qemu      *qemu.Host
	catalogue image.Catalogue
	warm      *warmDriver

	// mu guards the records of every table, so that a request is checked and stored as one step.
	// It is held across a save, and never across work on the host.
	mu    sync.Mutex
	sites map[string]*site // by VPC name

	watched sync.Map // the ids of the VMs that have a watcher

	running context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
}

// DatabaseFile holds the records.
func DatabaseFile(cfg *config.Config) string { return filepath.Join(cfg.Database.Path, "agent.db") }

func vmsDir(cfg *config.Config) string { return filepath.Join(cfg.Database.Path, "vms") }

// ClaimFormat stamps a new database, or says why this version cannot read a used one.
func ClaimFormat(s store.Store) error { return store.ClaimFormat(s, formatOwner, formatVersion) }

// Start loads the records, rebuilds the networks, and resumes whatever was under way. The agent then works until Stop.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger, registry prometheus.Registerer) (_ *Agent, err error) {
	a := &Agent{cfg: cfg, log: log, network: network.New(cfg.NetnsDir), sites: map[string]*site{}}
	a.running, a.stop = context.WithCancel(context.Background())
	a.catalogue = image.Catalogue{Dir: filepath.Join(cfg.Database.Path, "images"), Allowed: cfg.Storage.AllowedDirs}
	a.VPCs = newTable(a, "vpc", &vpcDriver{a})
	a.Subnets = newTable(a, "subnet", &subnetDriver{a})
	a.Images = newTable(a, "image", &imageDriver{Agent: a})
	a.warm = &warmDriver{Agent: a, loaded: map[string]*warmstate.State{}}
	a.WarmImages = newTable(a, "warm-image", a.warm)
	a.VMs = newTable(a, "vm", &vmDriver{a})
	a.SecurityGroups = newTable(a, "security-group", &groupDriver{a})
	a.PortForwards = newTable(a, "port-forward", forwardDriver{mappingDriver{a}})
	a.FloatingIPs = newTable(a, "floating-ip", floatingDriver{mappingDriver{a}})
	a.metrics = newMetrics(registry, a)

	path := DatabaseFile(cfg)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		log.Warn("starting with a new, empty database; if this host had VMs, check database.path", "path", path)
	}
	if a.store, err = store.OpenBolt(path); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, a.Stop())
		}
	}()
	if err := a.load(path); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := a.openHost(ctx); err != nil {
		return nil, err
	}
	if err := a.takeUp(ctx); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Agent) load(path string) (err error) {
	if err := ClaimFormat(a.store); err != nil {
		return err
	}
	if a.sealer, err = store.OpenSealer(path + ".key"); err != nil {
		return err
	}
	for _, t := range a.tables() {
		if err := t.load(); err != nil {
			return err
		}
	}
	return errors.Join(a.reportUnknownVMs(), a.layOutSites())
}

func (a *Agent) openHost(ctx context.Context) (err error) {
	cfg := a.cfg
	a.qemu, err = qemu.NewHost(ctx, qemu.Config{
		RunDir: cfg.RunDir, StateDir: vmsDir(cfg),
		QMPDir: cfg.QEMU.QMPDir, SerialDir: cfg.QEMU.SerialDir, MonitorDir: cfg.QEMU.MonitorDir, UEFIVarsDir: cfg.QEMU.UEFIVarsDir,
		Accel: cfg.QEMU.Accel, OVMFCode: cfg.QEMU.OVMFCodePath, OVMFVars: cfg.QEMU.OVMFVarsTemplate, Log: a.log,
	})
	if err != nil {
		return err
	}
	a.services, err = services.New(services.Config{
		RunDir: cfg.RunDir, MetadataDir: cfg.Metadata.RunDir, NetnsDir: cfg.NetnsDir, Backend: cfg.DHCP.Backend, Log: a.log,
		Upstreams: cfg.DNS.Upstreams, OnExit: a.helperExited,
	})
	return err
}

// takeUp runs before the API serves, so that nothing is shown as running that a host reboot has taken away.
// It stores nothing, so that an agent starts on a full disk too.
func (a *Agent) takeUp(ctx context.Context) error {
	a.eachVPC(func(name string) {
		s := a.lockSite(name)
		defer s.Unlock()
		if s.built() {
			a.mend(ctx, s)
		}
	})
	for _, r := range a.VMs.snapshot() {
		switch {
		case !r.Built || r.moving() || r.Spec.Off:
		case a.machine(r).Pid() != 0:
			a.watch(r)
		default:
			starting := *r
			starting.State, starting.Error = host.Starting, ""
			a.mu.Lock()
			a.VMs.show(&starting)
			a.mu.Unlock()
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tables() {
		t.resume()
	}
	a.spawn(a.keepWatch)
	a.spawn(a.trimLogs)
	a.spawn(a.warm.loadAll)
	return ctx.Err()
}

// Stop pauses the work and closes the store. Guests, their networks and their helpers run on.
func (a *Agent) Stop() error {
	a.mu.Lock()
	a.stop()
	a.mu.Unlock()
	a.tasks.Wait()
	if a.qemu != nil {
		a.qemu.Close()
	}
	if a.services != nil {
		a.services.Close()
	}
	return a.store.Close()
}

// Accel is how guests run: kvm or tcg.
func (a *Agent) Accel() string { return a.qemu.Accel() }

// tables are in the order in which resources depend on each other.
func (a *Agent) tables() []anyTable {
	return []anyTable{a.VPCs, a.Subnets, a.SecurityGroups, a.Images, a.WarmImages, a.VMs, a.PortForwards, a.FloatingIPs}
}

// spawn runs a task that Stop waits for. The caller holds a.mu.
func (a *Agent) spawn(task func()) {
	if a.running.Err() == nil {
		a.tasks.Go(task)
	}
}
