// Package fake is a backend with no VMs behind it, for trying the provider and for load tests. Everything is instant.
package fake

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"drover/internal/provider"
)

// Backend holds its VMs in memory. Its zero value is ready.
type Backend struct {
	mu sync.Mutex
	// clusters has every VM, and the cluster it was given to if any.
	// It is nil until the first DescribeManaged, which rebuilds it from the provider's records.
	clusters map[provider.VM]string
}

func (b *Backend) CloneVM(_ context.Context, op *provider.Operation) error {
	vm := op.VM
	vm.Ref = op.Zone + "/" + op.ID
	if err := op.Save(provider.Progress{Ref: vm.Ref}); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clusters[vm] = ""
	return nil
}

func (b *Backend) Claim(_ context.Context, op *provider.Operation, spareID string) error {
	spare := op.VM
	spare.MachineID = spareID
	if b.with(spare, func() { delete(b.clusters, spare); b.clusters[op.VM] = "" }) == nil {
		return nil
	}
	return b.with(op.VM, func() {})
}

func (b *Backend) DeleteVM(_ context.Context, op *provider.Operation) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.clusters, op.VM)
	return nil
}

func (b *Backend) EnsureRunning(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() {})
}

func (b *Backend) Configure(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() { b.clusters[op.VM] = op.Cluster })
}

func (b *Backend) Drain(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() { b.clusters[op.VM] = "" })
}

func (b *Backend) Vacant(_ context.Context, op *provider.Operation) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clusters[op.VM] == "", nil
}

func (b *Backend) with(vm provider.VM, change func()) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, exists := b.clusters[vm]; !exists {
		return fmt.Errorf("VM %s does not exist", vm.Ref)
	}
	change()
	return nil
}

func (b *Backend) DescribeManaged(_ context.Context, known []provider.VM) (provider.Inventory, error) {
	b.mu.Lock()
	if b.clusters == nil {
		b.clusters = make(map[provider.VM]string, len(known))
		for _, vm := range known {
			b.clusters[vm] = ""
		}
	}
	unmatched := maps.Clone(b.clusters)
	b.mu.Unlock()

	var inventory provider.Inventory
	for _, vm := range known {
		if _, exists := unmatched[vm]; !exists {
			inventory.Gone = append(inventory.Gone, vm)
		}
		delete(unmatched, vm)
	}
	for vm, cluster := range unmatched {
		inventory.Unknown = append(inventory.Unknown, provider.FoundVM{VM: vm, Free: cluster == "", Cluster: cluster})
	}
	return inventory, nil
}
