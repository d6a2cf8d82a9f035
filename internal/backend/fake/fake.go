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
	// vms is nil until the first DescribeManaged, which rebuilds it from the provider's records.
	vms map[provider.VM]marks
}

type marks struct {
	standing provider.Standing
	cluster  string
	metadata map[string]string
}

var free = marks{standing: provider.Free}

func (b *Backend) CloneVM(_ context.Context, op *provider.Operation) error {
	vm := op.VM
	vm.Ref = op.Zone + "/" + op.ID
	if err := op.Save(provider.Progress{Ref: vm.Ref}); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.vms[vm] = free
	return nil
}

func (b *Backend) Claim(_ context.Context, op *provider.Operation, spareID string) error {
	spare := op.VM
	spare.MachineID = spareID
	if b.with(spare, func() { delete(b.vms, spare); b.vms[op.VM] = free }) == nil {
		return nil
	}
	return b.with(op.VM, func() {})
}

func (b *Backend) DeleteVM(_ context.Context, op *provider.Operation) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.vms, op.VM)
	return nil
}

func (b *Backend) EnsureRunning(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() {})
}

func (b *Backend) Configure(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() { b.vms[op.VM] = marks{provider.Assigned, op.Cluster, op.Metadata} })
}

func (b *Backend) Drain(_ context.Context, op *provider.Operation) error {
	return b.with(op.VM, func() { b.vms[op.VM] = free })
}

func (b *Backend) Vacant(_ context.Context, op *provider.Operation) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.vms[op.VM].standing != provider.Assigned, nil
}

func (b *Backend) with(vm provider.VM, change func()) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, exists := b.vms[vm]; !exists {
		return fmt.Errorf("VM %s does not exist", vm.Ref)
	}
	change()
	return nil
}

func (b *Backend) DescribeManaged(_ context.Context, known []provider.VM) (provider.Inventory, error) {
	b.mu.Lock()
	if b.vms == nil {
		b.vms = make(map[provider.VM]marks, len(known))
		for _, vm := range known {
			b.vms[vm] = marks{}
		}
	}
	unmatched := maps.Clone(b.vms)
	b.mu.Unlock()

	var inventory provider.Inventory
	for _, vm := range known {
		if _, exists := unmatched[vm]; !exists {
			inventory.Gone = append(inventory.Gone, vm)
		}
		delete(unmatched, vm)
	}
	for vm, marks := range unmatched {
		inventory.Unknown = append(inventory.Unknown, provider.FoundVM{VM: vm, Standing: marks.standing, Cluster: marks.cluster, Metadata: marks.metadata})
	}
	return inventory, nil
}
