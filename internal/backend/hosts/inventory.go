package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
)

// listing is what one agent has.
type listing struct {
	vms  []host.VM
	vpcs []host.VPC
}

// identity is the ownership marker.
type identity struct{ machineID, createdBy string }

func identityOf(owner provider.VM) identity { return identity{owner.MachineID, owner.CreatedBy} }

// DescribeManaged implements provider.Backend.
func (b *Backend) DescribeManaged(ctx context.Context, known []provider.VM) (inventory provider.Inventory, err error) {
	listings, err := b.listAll(ctx)
	if err != nil {
		return inventory, err
	}
	var ours []provider.FoundVM
	byRef, places := map[string]host.VM{}, map[identity][]string{}
	for _, a := range b.agents {
		for _, seen := range listings[a].vms {
			owner, marked := ownerOf(a.Zone, seen)
			byRef[owner.Ref] = seen
			if marked && seen.Labels[labelProvider] == b.label {
				ours = append(ours, describe(owner, seen))
				places[identityOf(owner)] = append(places[identityOf(owner)], owner.Ref)
			}
		}
	}

	accounted := map[identity]bool{}
	for _, owner := range known {
		accounted[identityOf(owner)] = true
		// VMs do not migrate, but a zone can be renamed.
		if refs := places[identityOf(owner)]; len(refs) > 0 && !slices.Contains(refs, owner.Ref) {
			owner.Ref = refs[0]
			inventory.Moved = append(inventory.Moved, owner)
			continue
		}
		v, err := b.handle(owner)
		if err != nil {
			continue
		}
		reply, answered := listings[v.agent]
		if !answered {
			continue
		}
		if seen, listed := byRef[owner.Ref]; listed {
			err = v.verify(seen)
		} else {
			err = v.judgeAbsence(reply.vpcs)
		}
		if errors.Is(err, backend.ErrGone) {
			inventory.Gone = append(inventory.Gone, owner)
		} else if err != nil {
			b.log.Warn("cannot vouch for a VM; its machine stays as it was", "machine", owner.MachineID, "ref", owner.Ref, "err", err)
		}
	}
	for _, found := range ours {
		if !accounted[identityOf(found.VM)] {
			inventory.Unknown = append(inventory.Unknown, found)
		}
	}
	return inventory, nil
}

// listAll leaves out the agents that do not answer, and fails if that is all of them.
func (b *Backend) listAll(ctx context.Context) (map[*agent]listing, error) {
	replies := make([]listing, len(b.agents))
	failures := b.askAll(ctx, func(ctx context.Context, i int, a *agent) (err error) {
		if replies[i].vms, err = a.api.VMs().List(ctx); err != nil {
			return err
		}
		a.noteAddresses(replies[i].vms, b.file.Network.Subnet)
		replies[i].vpcs, err = a.api.VPCs().List(ctx)
		return err
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	listings := map[*agent]listing{}
	for i, a := range b.agents {
		switch wasSilent := a.silent.Swap(failures[i] != nil); {
		case failures[i] == nil:
			listings[a] = replies[i]
			if wasSilent {
				b.log.Info("agent answers again", "zone", a.Zone)
			}
		case !wasSilent:
			b.log.Warn("agent does not answer; its machines stay as they were", "zone", a.Zone, "err", failures[i])
		}
	}
	if len(listings) == 0 {
		return nil, fmt.Errorf("no agent answers: %w", errors.Join(failures...))
	}
	return listings, nil
}
