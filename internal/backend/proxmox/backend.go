// Package proxmox runs machines as VMs of a Proxmox VE cluster.
package proxmox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"drover/internal/backend"
	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve"
)

// DefaultParallelClones keeps a burst from timing out on the storage lock.
const DefaultParallelClones = 4

// A node has three API workers, and a ping of a booting guest holds one for 3 s.
const pingsPerNode = 2

// Config describes a cluster, and how VMs are made on it.
type Config struct {
	API pve.Config
	// Label is the provider's, which begins each of its machine ids.
	Label string
	// Pool receives every new VM, if set.
	Pool string
	// Storage receives the disks, if set. It implies FullClone.
	Storage   string
	FullClone bool
	// VMIDs is where new VMs go. The zero value starts from the cluster's next free id.
	VMIDs VMIDRange
	// ParallelClones bounds the clones, and apart from them the destroys, on one storage. Zero is the default.
	// Half of the clones may be linked ones.
	ParallelClones int
	Guest          node.Config
	Log            *slog.Logger
}

// Backend implements provider.Backend.
type Backend struct {
	config Config
	api    *pve.Client
	log    *slog.Logger

	vmids    vmids
	listing  cache[struct{}, *listing]
	sources  cache[int, source]
	verdicts verdicts

	clones, links, destroys, pings gates
}

var _ provider.Backend = (*Backend)(nil)

// New checks the configuration. It does not use the network.
func New(config Config) (*Backend, error) {
	if config.Label == "" {
		return nil, errors.New("--provider must not be empty: it tells this provider's VMs from others")
	}
	api, err := pve.New(config.API)
	if err != nil {
		return nil, err
	}
	parallel := cmp.Or(config.ParallelClones, DefaultParallelClones)
	return &Backend{
		config:   config,
		api:      api,
		log:      cmp.Or(config.Log, slog.Default()),
		clones:   gates{width: parallel},
		links:    gates{width: (parallel + 1) / 2},
		destroys: gates{width: parallel},
		pings:    gates{width: pingsPerNode},
	}, nil
}

// Close drops idle connections.
func (b *Backend) Close() { b.api.Close() }

// EnsureRunning implements provider.Backend.
func (b *Backend) EnsureRunning(ctx context.Context, op *provider.Operation) error {
	vm, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	if err := vm.do(ctx, "start", func(pve.VMConfig) error { return vm.start(ctx) }); err != nil {
		return err
	}
	return b.config.Guest.WaitForCommands(ctx, &guest{vm: vm})
}

// Configure implements provider.Backend.
func (b *Backend) Configure(ctx context.Context, op *provider.Operation) error {
	vm, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	if err := vm.mark(ctx, backend.Assignment(op)); err != nil {
		return err
	}
	return b.config.Guest.Configure(ctx, &guest{vm: vm}, op)
}

// Vacant implements provider.Backend.
func (b *Backend) Vacant(ctx context.Context, op *provider.Operation) (bool, error) {
	vm, err := b.handle(op.VM)
	if err != nil {
		return false, err
	}
	vacant, err := vm.isVacant(ctx)
	if errors.Is(err, backend.ErrGone) {
		return true, nil
	}
	return vacant, err
}

func (v *vm) isVacant(ctx context.Context) (bool, error) {
	if _, err := v.look(ctx); err != nil {
		return false, err
	}
	if power, err := v.api.Power(ctx, v.at); err != nil || power.Stopped() { // it may run its pods again when it starts
		return false, err
	}
	return v.config.Guest.Vacant(ctx, &guest{vm: v})
}

// Drain implements provider.Backend.
func (b *Backend) Drain(ctx context.Context, op *provider.Operation) error {
	vm, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	if err := b.config.Guest.Drain(ctx, &guest{vm: vm}, op); err != nil {
		return err
	}
	return backend.MarkFree(ctx, b.log, op, vm.mark)
}
