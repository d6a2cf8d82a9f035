package hosts

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"drover/api/host"
	"drover/internal/provider"
	"drover/internal/wait"
)

// KeepWarm has the hosts make the warm images that the offerings can use, until ctx ends. No Create waits for one.
func (b *Backend) KeepWarm(ctx context.Context, offerings []provider.Offering) {
	for _, a := range b.agents {
		var types []provider.InstanceType
		for _, offering := range offerings {
			if _, image, err := b.file.imageOf(offering.Type); err == nil && image.Warm && offering.Zone == a.Zone && offering.Count > 0 {
				types = append(types, offering.Type)
			}
		}
		if len(types) > 0 {
			go b.keepWarmOn(ctx, a, types)
		}
	}
}

// keepWarmOn asks for one at a time, and ever more rarely, since each attempt at one that fails costs the host a boot.
func (b *Backend) keepWarmOn(ctx context.Context, a *agent, types []provider.InstanceType) {
	for pause := (wait.Backoff{Min: 5 * time.Second, Max: 10 * time.Minute}); ctx.Err() == nil; {
		for _, t := range types {
			if err := b.ensureWarm(ctx, a, t); err != nil && ctx.Err() == nil {
				b.log.Warn("no warm image, so VMs boot cold", "zone", a.Zone, "instance_type", t.Name, "err", err)
			}
		}
		_ = pause.Sleep(ctx) // the loop ends if ctx has
	}
}

func (b *Backend) ensureWarm(ctx context.Context, a *agent, t provider.InstanceType) error {
	source, image, err := b.file.imageOf(t)
	if err != nil {
		return err
	}
	if err := a.ensureImage(ctx, source); err != nil {
		return err
	}
	want := host.WarmImageRequest{Image: source.Name, Memory: t.MemoryMiB, CPUs: t.VCPU, UEFI: image.UEFI}
	unique := sha256.Sum256(fmt.Append(nil, want))
	want.Name = fmt.Sprintf("%.30s-%dm-%dc-%x", source.Name, want.Memory, want.CPUs, unique[:3])

	// An agent takes one for each shape, so one that has another name has to serve.
	existing, err := a.api.WarmImages().List(ctx)
	if err != nil {
		return err
	}
	fits := func(w host.WarmImage) bool {
		return w.Image == want.Image && w.Memory == want.Memory && w.CPUs == want.CPUs && w.UEFI == want.UEFI
	}
	if i := slices.IndexFunc(existing, fits); i >= 0 {
		want.Name = existing[i].Name
	}
	_, err = ensure(ctx, a.api.WarmImages(), want.Name, want, func(w host.WarmImage) []string {
		if !fits(w) {
			return []string{"it has another image or shape"}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("warm image %s: %w", want.Name, err)
	}
	return nil
}

// warmth is for a VM's request. It never has the agent wait for a warm image.
func (i Image) warmth() *bool {
	if i.Warm {
		return nil
	}
	return new(false)
}
