// Package fake is a backend with no VMs behind it, for trying the provider and for load tests. Everything is instant.
package fake

import (
	"context"
	"fmt"
	"sync"

	"drover/internal/provider"
)

// Backend holds its VMs in memory. Its zero value is ready.
type Backend struct {
	mu sync.Mutex
	// vms is nil until the first DescribeManaged, which rebuilds it from the provider's records.
	vms map[provider.VM]struct{}
}

func (b *Backend) CloneVM(_ context.Context, op *provider.Operation) error {
	vm := op.VM
	vm.Ref = op.Zone + "/" + op.ID
	if err := op.Save(provider.Progress{Ref: vm.Ref}); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.vms[vm] = struct{}{}
	return nil
}

func (b *Backend) DeleteVM(_ context.Context, op *provider.Operation) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.vms, op.VM)
	return nil
}

func (b *Backend) EnsureRunning(_ context.Context, op *provider.Operation) error {
	return b.find(op.VM)
}
func (b *Backend) Configure(_ context.Context, op *provider.Operation) error { return b.find(op.VM) }
func (b *Backend) Drain(_ context.Context, op *provider.Operation) error     { return b.find(op.VM) }

func (b *Backend) find(vm provider.VM) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, exists := b.vms[vm]; !exists {
		return fmt.Errorf("VM %s does not exist", vm.Ref)
	}
	return nil
}

func (b *Backend) DescribeManaged(_ context.Context, known []provider.VM) (provider.Inventory, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.vms == nil {
		b.vms = make(map[provider.VM]struct{}, len(known))
		for _, vm := range known {
			b.vms[vm] = struct{}{}
		}
	}
	var inventory provider.Inventory
	for _, vm := range known {
		if _, exists := b.vms[vm]; !exists {
			inventory.Gone = append(inventory.Gone, vm)
		}
	}
	return inventory, nil
}
