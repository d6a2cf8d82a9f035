package hosts

import (
	"context"
	"errors"
	"maps"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
)

// Claim implements provider.Backend.
func (b *Backend) Claim(ctx context.Context, op *provider.Operation, spareID string) error {
	spare := op.VM
	spare.MachineID = spareID
	v, err := b.handle(spare)
	if err != nil {
		return err
	}
	err = v.do(ctx, "claim", func(seen host.VM) error {
		labels := maps.Clone(seen.Labels)
		labels[labelMachine] = op.VM.MachineID
		return v.relabel(ctx, seen, labels)
	})
	if !errors.Is(err, backend.ErrGone) {
		return err
	}
	// An earlier attempt may have succeeded unheard.
	v.owner = op.VM
	return v.do(ctx, "claim", func(host.VM) error { return nil })
}
