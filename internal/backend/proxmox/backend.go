// Package proxmox runs machines as VMs of a Proxmox VE cluster.
package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve"
)

// DefaultParallelClones keeps a burst from timing out on the storage lock.
const DefaultParallelClones = 4

const (
	// A node has three API workers, and a ping of a booting guest holds one for 3 s.
	pingsPerNode = 2
	// markFreeTimeout bounds the wait for a lock, such as a backup's, after a drain that has already succeeded.
	markFreeTimeout = 30 * time.Second
)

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
	if config.ParallelClones < 0 {
		return nil, fmt.Errorf("--proxmox-parallel-clones must be positive, not %d", config.ParallelClones)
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
	// The mark comes first, so that no crash leaves a cluster's node looking free.
	if err := vm.mark(ctx, stateAssigned, op.Cluster); err != nil {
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
	vacant, err := b.config.Guest.Vacant(ctx, &guest{vm: vm})
	if errors.Is(err, errGone) {
		return true, nil
	}
	return vacant, err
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
	markCtx, cancel := context.WithTimeout(ctx, markFreeTimeout)
	defer cancel()
	err = vm.mark(markCtx, stateFree, "")
	if err == nil || ctx.Err() != nil || errors.Is(err, errGone) {
		return err
	}
	// The node is drained, and the stale mark errs on the safe side.
	b.log.Warn("drained VM is still marked as assigned", "machine", op.VM.MachineID, "err", err)
	return nil
}
