package campaign

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"drover/internal/backend/proxmox"
	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve"
	"drover/internal/pve/sim"
	"drover/internal/store"
)

const slotsPerZone = 2

var (
	zones     = []string{"pve1", "pve2"}
	timeouts  = provider.Timeouts{Create: 3 * time.Minute, Configure: 90 * time.Second, Drain: 2 * time.Minute, Delete: 2 * time.Minute}
	errKilled = errors.New("the process has been killed")
)

// process is one life of the provider. It is the provider's store, network and log, so that a kill cuts off all three
// at one instant. The goroutines then wind down, unable to affect anything.
type process struct {
	*provider.Provider
	run       *run
	alive     context.Context
	die       context.CancelFunc
	committed chan struct{}

	mu sync.Mutex
	// fuse counts down the points of one kind that the process has left to live.
	fuse      int
	fusePoint point
}

// point is a kind of place at which a process can be killed.
type point string

const (
	beforeCommit point = "before a commit"
	afterCommit  point = "after a commit"
	beforeWrite  point = "before a write to Proxmox"
	afterWrite   point = "before the reply to a write"
	anyRequest   point = "at any request"
)

func (r *run) restart() {
	p := &process{run: r, committed: make(chan struct{}, 1)}
	p.alive, p.die = context.WithCancel(context.Background())
	if r.storming.Err() == nil && r.dice.chance(0.15) {
		p.arm(r.dice) // to die again while recovering
	}
	r.notef("provider starts")
	if err := p.start(); err != nil {
		r.notef("provider does not start: %v", err)
		p.die()
		r.restartAt = time.Now().Add(time.Second)
		return
	}
	r.process = p
	r.checkFences()
	r.observe()
}

func (p *process) start() error {
	r, log := p.run, slog.New(slog.NewTextHandler(p, nil))
	token := r.cluster.AdminToken()
	if r.setup.PoolToken {
		token = r.cluster.Token()
	}
	settings := proxmox.Config{
		API:   pve.Config{URLs: r.cluster.URLs(), TokenID: token.ID, TokenSecret: token.Secret, Transport: p},
		Label: "lab", Pool: r.cluster.Pool(), FullClone: r.setup.FullClone, Guest: node.DefaultConfig(), Log: log,
	}
	settings.Guest.DrainPatience = 20 * time.Second
	if r.setup.FewVMIDs {
		settings.VMIDs = proxmox.VMIDRange{First: firstVMID, Last: firstVMID + 39}
	}
	backend, err := proxmox.New(settings)
	if err != nil {
		return err
	}
	config := provider.Config{
		Label: "lab", Timeouts: timeouts, ReconcileInterval: time.Minute, Retention: r.setup.Retention, ReimageOnDrain: r.setup.Reimage,
		Backend: backend, Store: processStore{&r.disk.Memory, p}, Sealer: r.sealer, Log: log, Metrics: prometheus.NewRegistry(),
	}
	small := provider.InstanceType{Name: "small", VCPU: 2, MemoryMiB: 1024, DiskGiB: 20, TemplateVMID: sim.DefaultTemplate}
	for _, zone := range zones {
		config.Offerings = append(config.Offerings,
			provider.Offering{Profile: provider.Profile{Type: small, Zone: zone}, Count: slotsPerZone, Spares: r.setup.Spares})
	}
	p.Provider, err = provider.Start(p.alive, config)
	return err
}

func (r *run) planKill() {
	if p := r.process; p != nil && r.dice.chance(0.2) {
		p.kill("at a random time")
	} else if p != nil {
		p.arm(r.dice)
	}
}

func (p *process) arm(d dice) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fusePoint, p.fuse = pick(d, beforeCommit, afterCommit, beforeWrite, afterWrite, anyRequest), 1+d.IntN(6)
}

func (p *process) kill(where point) {
	if !p.dead() {
		p.die()
		p.run.count("kill " + string(where))
		p.run.notef("KILL %s", where)
	}
}

func (p *process) dead() bool { return p.alive.Err() != nil }

// survives passes a point, and says whether the process is still alive.
func (p *process) survives(here point) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if here == p.fusePoint {
		if p.fuse--; p.fuse == 0 && p.run.storming.Err() == nil {
			p.kill(here)
		}
	}
	return !p.dead()
}

func (p *process) RoundTrip(req *http.Request) (*http.Response, error) {
	writes := req.Method != http.MethodGet && !strings.HasSuffix(req.URL.Path, "/ping")
	if !p.survives(anyRequest) || writes && !p.survives(beforeWrite) {
		return nil, errKilled
	}
	p.run.count("Proxmox requests")
	p.run.others.noteCall(req, writes)
	if writes && !p.survives(afterWrite) {
		req = req.WithContext(context.Background())
		go func() { // it has been sent
			if resp, err := p.run.cluster.RoundTrip(req); err == nil {
				resp.Body.Close()
			}
		}()
		return nil, errKilled
	}
	resp, err := p.run.cluster.RoundTrip(req)
	if err != nil {
		p.run.notef("    %s %s: %v", req.Method, req.URL.RequestURI(), err)
	} else {
		p.run.notef("    %s %s: %s", req.Method, req.URL.RequestURI(), resp.Status)
	}
	return resp, err
}

// Write takes a line of the log.
func (p *process) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); !p.dead() {
		_, text, _ = strings.Cut(text, " ")
		p.run.notef("  %s", text)
		if !strings.HasPrefix(text, "level=INFO") {
			p.run.report(text)
		}
		if strings.Contains(text, "panic") {
			p.run.violatef("panic: %s", text)
		}
	}
	return len(line), nil
}

// disk outlives the processes. Each counter is the number of spells of that trouble that are in force.
type disk struct {
	store.Memory
	full, unsure, unreadable atomic.Int32
}

type processStore struct {
	store.Store
	process *process
}

func (s processStore) Get(key string) ([]byte, error) {
	if s.process.run.disk.unreadable.Load() > 0 {
		return nil, syscall.EIO
	}
	return s.Store.Get(key)
}

func (s processStore) Commit(changes ...store.Change) error {
	p, r := s.process, s.process.run
	if !p.survives(beforeCommit) {
		return errKilled
	}
	if r.disk.full.Load() > 0 {
		r.count("commits refused")
		return syscall.ENOSPC
	}
	if err := s.Store.Commit(changes...); err != nil {
		return err
	}
	for _, change := range changes {
		if !strings.HasPrefix(change.Key, "blob/") {
			r.notef("   saved %s %s", change.Key, change.Value)
		}
	}
	if !p.survives(afterCommit) {
		return errKilled
	}
	if r.disk.unsure.Load() > 0 {
		r.count("commits that failed after taking effect")
		return syscall.EIO
	}
	select {
	case p.committed <- struct{}{}:
	default:
	}
	return nil
}
