package proxmox

import (
	"context"
	"errors"
	"slices"
	"strings"

	"drover/internal/provider"
	"drover/internal/pve"
)

// Claim implements provider.Backend. The VM keeps its name, which its guest has taken as its host name.
func (b *Backend) Claim(ctx context.Context, op *provider.Operation, spareID string) error {
	spare := op.VM
	spare.MachineID = spareID
	vm, err := b.handle(spare)
	if err != nil {
		return err
	}
	err = vm.do(ctx, "claim", func(config pve.VMConfig) error {
		tags := slices.DeleteFunc(slices.Clone(config.Tags), func(tag string) bool { return tag == machineTag(spareID) })
		return b.api.SetConfig(ctx, vm.at, pve.ConfigChange{
			Digest:      config.Digest,
			Description: strings.Replace(config.Description, ownerText(spare), ownerText(op.VM), 1),
			Tags:        strings.Join(withFleetTags(tags, op.VM.MachineID), ";"),
		})
	})
	if !errors.Is(err, errForeign) {
		return err
	}
	// An earlier attempt may have succeeded unheard.
	vm.owner = op.VM
	return vm.do(ctx, "claim", func(pve.VMConfig) error { return nil })
}
