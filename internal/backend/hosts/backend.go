// Package hosts runs machines as VMs on Linux hosts, through drover-agent. Each host is a zone.
package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/node"
	"drover/internal/provider"
)

// Config describes the hosts, and how their guests become nodes.
type Config struct {
	// File comes from Load.
	File File
	// Label is the provider's, and tells its VMs from others.
	Label string
	Guest node.Config
	Log   *slog.Logger
	// Permit, if set, is asked before each write is sent, and an error stops it.
	Permit func(context.Context) error
}

// Backend implements provider.Backend.
type Backend struct {
	file   File
	label  string
	node   node.Config
	log    *slog.Logger
	agents []*agent
}

var _ provider.Backend = (*Backend)(nil)

// New reads the agents' tokens and certificates. It does not use the network.
func New(config Config) (*Backend, error) {
	b := &Backend{file: config.File, label: config.Label, node: config.Guest, log: cmp.Or(config.Log, slog.Default())}
	for _, entry := range config.File.Agents {
		a, err := newAgent(entry, config.Permit)
		if err != nil {
			return nil, fmt.Errorf("agent %s in --hosts: %w", entry.Zone, err)
		}
		b.agents = append(b.agents, a)
	}
	return b, nil
}

func (b *Backend) agentOf(zone string) (*agent, error) {
	for _, a := range b.agents {
		if a.Zone == zone {
			return a, nil
		}
	}
	return nil, fmt.Errorf("--hosts has no agent for zone %q; put it back", zone)
}

// vmOf is the operation's VM, which during and after an unfinished CloneVM only the progress names.
func vmOf(op *provider.Operation) provider.VM {
	owner := op.VM
	owner.Ref = cmp.Or(owner.Ref, op.Progress.Ref)
	return owner
}

// DeleteVM implements provider.Backend.
func (b *Backend) DeleteVM(ctx context.Context, op *provider.Operation) error {
	if vmOf(op).Ref == "" {
		return nil // no VM is made before its name is saved
	}
	v, err := b.handle(vmOf(op))
	if err != nil {
		return err
	}
	return v.destroy(ctx)
}

// EnsureRunning implements provider.Backend.
func (b *Backend) EnsureRunning(ctx context.Context, op *provider.Operation) error {
	v, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	started, err := v.start(ctx)
	if err != nil {
		return err
	}
	if started {
		return v.awaitBoot(ctx, "") // an earlier bootstrap may have renamed the guest
	}
	return b.node.WaitForCommands(ctx, v)
}

// Configure implements provider.Backend.
func (b *Backend) Configure(ctx context.Context, op *provider.Operation) error {
	v, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	if err := v.mark(ctx, backend.Assignment(op)); err != nil {
		return err
	}
	return b.node.Configure(ctx, v, op)
}

// Drain implements provider.Backend.
func (b *Backend) Drain(ctx context.Context, op *provider.Operation) error {
	v, err := b.handle(op.VM)
	if err != nil {
		return err
	}
	if err := b.node.Drain(ctx, v, op); err != nil {
		return err
	}
	return backend.MarkFree(ctx, b.log, op, v.mark)
}

// Vacant implements provider.Backend.
func (b *Backend) Vacant(ctx context.Context, op *provider.Operation) (bool, error) {
	v, err := b.handle(op.VM)
	if err != nil {
		return false, err
	}
	seen, err := v.look(ctx)
	switch {
	case errors.Is(err, backend.ErrGone):
		return true, nil
	case err != nil || seen.State != host.Running: // a stopped VM may run its pods again when it starts
		return false, err
	}
	return b.node.Vacant(ctx, v)
}
