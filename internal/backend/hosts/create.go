package hosts

import (
	"context"
	"errors"
	"fmt"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
)

// CloneVM implements provider.Backend.
func (b *Backend) CloneVM(ctx context.Context, op *provider.Operation) error {
	if op.Progress.Ref == "" {
		if err := b.reserveName(ctx, op); err != nil {
			return err
		}
	}
	v, err := b.handle(vmOf(op))
	if err != nil {
		return err
	}
	err = b.retry(ctx, "create VM "+v.String(), func() error {
		seen, err := v.look(ctx)
		if errors.Is(err, backend.ErrGone) && seen.Name == "" {
			return v.create(ctx, op.Type)
		}
		return err
	})
	if err != nil {
		return err
	}
	if _, err := v.start(ctx); err != nil {
		return err
	}
	if err := v.awaitBoot(ctx, v.name); err != nil {
		return err
	}
	return v.do(ctx, "label", func(seen host.VM) error {
		if useOf(seen).State != backend.Creating {
			return nil
		}
		return v.relabel(ctx, seen, withUse(seen.Labels, backend.Use{State: backend.Free}))
	})
}

func (b *Backend) reserveName(ctx context.Context, op *provider.Operation) error {
	a, err := b.agentOf(op.Zone)
	if err != nil {
		return err
	}
	var vpc host.VPC
	err = b.retry(ctx, "set up the network in zone "+a.Zone, func() (err error) {
		vpc, err = b.ensureNetwork(ctx, a)
		return err
	})
	if err != nil {
		return err
	}
	if err := op.Save(provider.Progress{Ref: a.Zone + "/" + vmName(op, vpc.ID)}); err != nil {
		return fmt.Errorf("record the VM's name: %w", err)
	}
	return nil
}

func (v *vm) create(ctx context.Context, t provider.InstanceType) error {
	source, image, err := v.file.imageOf(t)
	if err != nil {
		return backend.Final(err)
	}
	if err := v.agent.ensureImage(ctx, source); err != nil {
		return err
	}
	// The import may have taken long, and a resumed Create has not seen the network yet.
	if vpc, err := v.ensureNetwork(ctx, v.agent); err != nil {
		return err
	} else if vpc.ID != vpcIDIn(v.name) {
		return backend.Final(errors.New("the host's VPC was replaced while the VM was being made"))
	}

	select {
	case v.agent.allocating <- struct{}{}:
		defer func() { <-v.agent.allocating }()
	case <-ctx.Done():
		return ctx.Err()
	}
	network := v.file.Network
	neighbours, err := v.agent.api.VMs().List(ctx)
	if err != nil {
		return err
	}
	v.agent.noteAddresses(neighbours, network.Subnet)
	address, err := v.freeAddress(v.agent)
	if err != nil {
		return err
	}
	_, err = v.agent.api.VMs().Create(ctx, host.VMRequest{
		Name: v.name, Memory: t.MemoryMiB, CPUs: t.VCPU, UEFI: image.UEFI, Warm: image.warmth(),
		Interfaces: []host.Interface{{Subnet: network.Subnet, IP: address.String(), Primary: true, AllowedSources: texts(network.AllowedSources)}},
		Storage:    []host.Disk{{Dev: "vda", Image: source.Name, SizeGiB: t.DiskGiB}},
		Labels:     newLabels(v.label, v.name, v.owner),
	})
	return err
}

// awaitBoot returns once the guest runs commands, with its final host name and address.
func (v *vm) awaitBoot(ctx context.Context, hostName string) error {
	if err := v.node.WaitForCommands(ctx, v); err != nil {
		return err
	}
	var address string
	err := v.do(ctx, "read the address of", func(seen host.VM) error {
		if len(seen.Interfaces) == 0 {
			return backend.Final(errors.New("it has no interface"))
		}
		address = seen.Interfaces[0].IP
		return nil
	})
	if err != nil {
		return err
	}
	return v.awaitSettled(ctx, hostName, address)
}
