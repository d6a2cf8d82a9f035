package provider

import (
	"context"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"drover/internal/store"
)

// Config is what a Provider is made of.
type Config struct {
	// Label begins every machine id, and so tells this provider's VMs from those of others.
	Label     string
	Offerings []Offering
	Timeouts  Timeouts
	// ReconcileInterval is the pause between comparisons with the backend. Zero means only at the start.
	ReconcileInterval time.Duration

	// Retention is how long a FAILED machine is kept before its slot is healed. Zero leaves that to an operator.
	Retention time.Duration
	// ReimageOnDrain ends each Drain by replacing the VM, so that nothing passes from one cluster to the next.
	ReimageOnDrain bool

	Backend Backend
	Store   store.Store
	Sealer  *store.Sealer
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Timeouts are how long each transition may take.
type Timeouts struct{ Create, Configure, Drain, Delete time.Duration }

// DefaultTimeouts leave room for a full clone, a slow join and a strict disruption budget.
var DefaultTimeouts = Timeouts{Create: 8 * time.Minute, Configure: 8 * time.Minute, Drain: 15 * time.Minute, Delete: 5 * time.Minute}

func (t Timeouts) of(kind Kind) time.Duration {
	switch kind {
	case Create:
		return t.Create
	case Configure:
		return t.Configure
	case Drain:
		return t.Drain
	default:
		return t.Delete
	}
}

// Provider is the fleet and the work under way on it. It shows nothing that it has not saved.
type Provider struct {
	cfg       Config
	offerings map[string]*Offering // by id prefix
	fleet     *fleet
	metrics   *metrics
	history   history

	identity string
	// Until the first reconcile, rebuilding says that there are no records, and restored that they come from a backup.
	rebuilding, restored bool
	// started says that new work is launched where it arises. Until then, it is left for Start.
	started bool

	// locks, chosen by a hash, order the changes to a slot. One is held across a save, never across a backend call.
	locks    [4096]sync.Mutex
	lockSeed maphash.Seed
	quota    sync.Mutex
	// tended has, for each FAILED machine, the channel that wakes its healer.
	tended sync.Map

	spares   spares
	setbacks map[*Offering]setback // under the spares' lock

	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Start loads the state, compares it with the backend and resumes the transitions that were under way.
// ctx bounds only that; the provider then works until Stop.
func Start(ctx context.Context, cfg Config) (*Provider, error) {
	p := &Provider{cfg: cfg, offerings: map[string]*Offering{}, setbacks: map[*Offering]setback{}, fleet: newFleet(), lockSeed: maphash.MakeSeed()}
	for i := range cfg.Offerings {
		p.offerings[p.idPrefix(&cfg.Offerings[i].Profile)] = &cfg.Offerings[i]
	}
	stored, err := p.load()
	if err != nil {
		return nil, fmt.Errorf("load the state: %w", err)
	}
	p.showStored(stored)
	p.rebuilding = len(stored) == 0
	p.metrics = newMetrics(p)
	cfg.Metrics.MustRegister(p.metrics)
	p.running, p.stop = context.WithCancel(context.Background())

	compared, err := p.firstReconcile(ctx)
	if err == nil {
		err = p.offerFreeSlots()
	}
	if err != nil {
		p.Stop()
		return nil, err
	}
	p.started, p.rebuilding = true, false
	p.resume()
	p.keepPools()
	p.workers.Go(p.keepHistory)
	p.workers.Go(func() { p.keepReconciled(compared) })
	return p, nil
}

// Stop interrupts the work and waits for it to pause. The next Start resumes it. No other call may be in progress.
func (p *Provider) Stop() {
	p.stop()
	p.workers.Wait()
	if err := p.saveHistory(); err != nil {
		p.cfg.Log.Warn("the latest events are lost", "err", err)
	}
	p.cfg.Metrics.Unregister(p.metrics)
}

func (p *Provider) lock(id string) (unlock func()) {
	slot, _ := splitID(id)
	mu := &p.locks[maphash.String(p.lockSeed, slot)%uint64(len(p.locks))]
	mu.Lock()
	return mu.Unlock
}
