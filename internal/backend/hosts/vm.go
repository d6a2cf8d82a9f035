package hosts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
)

// vm is a handle on a machine's VM. Whatever it does follows a look, and is pinned to the id that the look saw.
type vm struct {
	*Backend
	agent *agent
	name  string
	owner provider.VM
}

func (b *Backend) handle(owner provider.VM) (*vm, error) {
	zone, name, _ := strings.Cut(owner.Ref, "/")
	a, err := b.agentOf(zone)
	if err != nil {
		return nil, fmt.Errorf("find VM %q: %w", owner.Ref, err)
	}
	return &vm{Backend: b, agent: a, name: name, owner: owner}, nil
}

func (v *vm) String() string { return v.agent.Zone + "/" + v.name }

// look returns the VM only if it is the owner's, and backend.ErrGone only if that is certain.
func (v *vm) look(ctx context.Context) (host.VM, error) {
	seen, err := v.agent.api.VMs().Get(ctx, host.Ref{Name: v.name})
	if host.CodeOf(err) == host.CodeNotFound {
		vpcs, err := v.agent.api.VPCs().List(ctx)
		if err != nil {
			return seen, err
		}
		return seen, v.judgeAbsence(vpcs)
	}
	if err != nil {
		return seen, err
	}
	return seen, v.verify(seen)
}

// judgeAbsence takes the word of no agent but the one that had the VM. Guests outlive a lost database.
func (v *vm) judgeAbsence(vpcs []host.VPC) error {
	id := vpcIDIn(v.name)
	if slices.Contains(v.agent.LostVPCs, id) || slices.ContainsFunc(vpcs, func(vpc host.VPC) bool { return vpc.ID == id }) {
		return backend.Final(backend.ErrGone)
	}
	return fmt.Errorf("the agent at %s knows neither the VM nor its VPC (id %s), so it may be another host or have lost its database; "+
		"if that VPC's VMs are really gone, give this agent `lost_vpcs: [%[2]s]` in --hosts", v.agent.URL, id)
}

func (v *vm) verify(seen host.VM) error {
	switch owner, marked := ownerOf(v.agent.Zone, seen); {
	case !marked:
		return backend.Final(errors.New("the VM has lost its drover.* labels, so it is left alone; restore them, or delete it on its host"))
	case owner.MachineID != v.owner.MachineID || owner.CreatedBy != v.owner.CreatedBy:
		return backend.Final(fmt.Errorf("%w: another has its name", backend.ErrGone))
	case seen.Labels[labelFormat] != format:
		return backend.Final(fmt.Errorf("the VM's labels have format %.20q, and this drover knows %s; upgrade it", seen.Labels[labelFormat], format))
	}
	return nil
}

func (v *vm) do(ctx context.Context, verb string, act func(host.VM) error) error {
	return v.retry(ctx, verb+" VM "+v.String(), func() error {
		seen, err := v.look(ctx)
		if err != nil {
			return err
		}
		return act(seen)
	})
}

// start reports whether the VM was not running yet.
func (v *vm) start(ctx context.Context) (started bool, err error) {
	err = v.do(ctx, "start", func(seen host.VM) error {
		started = started || seen.State != host.Running
		switch seen.State {
		case host.Running:
			return nil
		case host.Stopping, host.Deleting:
			return fmt.Errorf("it is %s", seen.State)
		case host.Stopped, host.Failed:
			_, err := v.agent.api.Power(ctx, seen.Ref(), host.Start, false)
			if isFinal(err) && seen.Error != "" {
				return fmt.Errorf("%s; %w", seen.Error, err)
			} else if err != nil {
				return err
			}
		}
		// Somebody may stop it meanwhile, which only another look shows.
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_, err := v.agent.api.VMs().Wait(ctx, seen.Ref(), host.Running)
		return err
	})
	return started, err
}

func (v *vm) mark(ctx context.Context, use backend.Use) error {
	return v.do(ctx, "label", func(seen host.VM) error { return v.relabel(ctx, seen, withUse(seen.Labels, use)) })
}

func (v *vm) relabel(ctx context.Context, seen host.VM, labels map[string]string) error {
	if maps.Equal(labels, seen.Labels) {
		return nil
	}
	_, err := v.agent.api.ChangeVM(ctx, seen.Ref(), host.VMChange{Labels: &labels})
	return err
}

func (v *vm) destroy(ctx context.Context) error {
	err := v.do(ctx, "delete", func(seen host.VM) error {
		if _, err := v.agent.api.DestroyVM(ctx, seen.Ref()); err != nil {
			return err
		}
		if _, err := v.agent.api.VMs().Wait(ctx, seen.Ref(), host.Deleted); err != nil {
			return err
		}
		if _, err := v.look(ctx); err != nil {
			return err
		}
		return errors.New("it exists again")
	})
	if errors.Is(err, backend.ErrGone) {
		return nil
	}
	return err
}
