package provider

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

// world is a provider with a backend and a disk that the test controls, on the test's clock.
type world struct {
	*Provider
	t       *testing.T
	config  Config
	backend *stagedBackend
	disk    *flakyStore
}

const (
	slot0 = "lab/OnDemand/small/z/000"
	slot1 = "lab/OnDemand/small/z/001"
	slot2 = "lab/OnDemand/small/z/002"
)

func offer(count int) []Offering {
	return []Offering{{Count: count, Profile: Profile{Type: InstanceType{Name: "small", VCPU: 2, MemoryMiB: 512}, Zone: "z"}}}
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, backend: &stagedBackend{vms: map[string]FoundVM{}}, disk: &flakyStore{}}
		w.config = Config{
			Label: "lab", Offerings: offer(3), Timeouts: DefaultTimeouts, ReconcileInterval: time.Minute, Retention: DefaultRetention,
			Backend: w.backend, Store: w.disk, Sealer: store.NewSealer(), Log: slog.New(slog.DiscardHandler),
		}
		w.start()
		defer func() { w.Stop() }()
		test(t, w)
	})
}

func (w *world) tryStart() error {
	w.config.Metrics = prometheus.NewRegistry()
	p, err := Start(w.t.Context(), w.config)
	if err == nil {
		w.Provider = p
	}
	synctest.Wait()
	return err
}

func (w *world) start() { require.NoError(w.t, w.tryStart()) }

func (w *world) restart() {
	w.Stop()
	w.start()
}

// do begins each transition, and lets it run as far as it can without time passing.
func (w *world) do(id string, kinds ...Kind) *Machine {
	for _, kind := range kinds {
		_, err := w.Begin(Request{Kind: kind, MachineID: id, Cluster: "blue", Blob: []byte("join secret")})
		require.NoError(w.t, err)
		synctest.Wait()
	}
	return w.fleet.get(id)
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) states() map[string]State {
	states := map[string]State{}
	machines, _ := w.List(Filter{})
	for _, m := range machines {
		states[m.ID] = m.State
	}
	return states
}

type flakyStore struct {
	store.Memory
	full atomic.Bool
}

func (s *flakyStore) Commit(changes ...store.Change) error {
	if s.full.Load() {
		return errors.New("no space left on device")
	}
	return s.Memory.Commit(changes...)
}

// stagedBackend keeps VMs by machine id. Its hook runs inside each call, and decides whether that goes on.
type stagedBackend struct {
	mu     sync.Mutex
	vms    map[string]FoundVM
	calls  []string
	hook   hook
	vacant bool
	// unseen is the id of a VM that is in no inventory.
	unseen string
}

type hook func(ctx context.Context, name string, op *Operation) error

// during makes a hook for one kind of call.
func during(wanted string, act func(context.Context, *Operation) error) hook {
	return func(ctx context.Context, name string, op *Operation) error {
		if name != wanted {
			return nil
		}
		return act(ctx, op)
	}
}

func hang(ctx context.Context, _ *Operation) error {
	<-ctx.Done()
	return errors.New("still waiting for the guest")
}

func (b *stagedBackend) edit(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *stagedBackend) stage(h hook) { b.edit(func() { b.hook = h }) }

func (b *stagedBackend) ids() (ids []string) {
	b.edit(func() { ids = slices.Sorted(maps.Keys(b.vms)) })
	return ids
}

func (b *stagedBackend) step(ctx context.Context, name string, op *Operation, effect func()) error {
	var h hook
	b.edit(func() { h, b.calls = b.hook, append(b.calls, name) })
	if h != nil {
		if err := h(ctx, name, op); err != nil {
			return err
		}
	}
	b.edit(effect)
	return nil
}

func (b *stagedBackend) mark(op *Operation, standing Standing) func() {
	vm := FoundVM{VM: op.VM, Standing: standing}
	if standing == Assigned {
		vm.Cluster, vm.Metadata = op.Cluster, op.Metadata
	}
	return func() { b.vms[op.VM.MachineID] = vm }
}

func (b *stagedBackend) CloneVM(ctx context.Context, op *Operation) error {
	op.VM.Ref = op.Zone + "/" + op.ID
	if err := op.Save(Progress{Ref: op.VM.Ref}); err != nil {
		return err
	}
	b.edit(b.mark(op, Unfinished))
	return b.step(ctx, opCloneVM, op, b.mark(op, Free))
}

func (b *stagedBackend) DeleteVM(ctx context.Context, op *Operation) error {
	return b.step(ctx, opDeleteVM, op, func() {
		if b.vms[op.VM.MachineID].CreatedBy == op.VM.CreatedBy || op.VM.CreatedBy == "" {
			delete(b.vms, op.VM.MachineID)
		}
	})
}

// Claim takes effect before its hook runs, so that a hook that fails is a lost reply.
func (b *stagedBackend) Claim(ctx context.Context, op *Operation, spareID string) error {
	b.edit(func() {
		if _, exists := b.vms[spareID]; exists {
			delete(b.vms, spareID)
			b.mark(op, Free)()
		}
	})
	return b.step(ctx, "Claim", op, func() {})
}

func (b *stagedBackend) EnsureRunning(ctx context.Context, op *Operation) error {
	return b.step(ctx, opEnsureRunning, op, func() {})
}

func (b *stagedBackend) Configure(ctx context.Context, op *Operation) error {
	return b.step(ctx, opConfigure, op, b.mark(op, Assigned))
}

func (b *stagedBackend) Drain(ctx context.Context, op *Operation) error {
	return b.step(ctx, opDrain, op, b.mark(op, Free))
}

func (b *stagedBackend) Vacant(ctx context.Context, op *Operation) (vacant bool, err error) {
	err = b.step(ctx, "Vacant", op, func() { vacant = b.vacant })
	return vacant, err
}

// DescribeManaged looks before its hook runs, so that a slow hook makes the answer stale.
func (b *stagedBackend) DescribeManaged(ctx context.Context, known []VM) (inventory Inventory, err error) {
	b.edit(func() {
		unknown := maps.Clone(b.vms)
		for _, vm := range known {
			delete(unknown, vm.MachineID)
			if found, exists := b.vms[vm.MachineID]; !exists {
				inventory.Gone = append(inventory.Gone, vm)
			} else if found.Ref != vm.Ref {
				inventory.Moved = append(inventory.Moved, found.VM)
			}
		}
		delete(unknown, b.unseen)
		inventory.Unknown = slices.Collect(maps.Values(unknown))
	})
	return inventory, b.step(ctx, opDescribeManaged, nil, func() {})
}
