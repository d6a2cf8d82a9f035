package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"drover/api/host"
	"drover/internal/host/warmstate"
)

// shape is what a VM must have in common with a warm image.
type shape struct {
	ImageID   string `json:"image_id"`
	MemoryMiB int    `json:"memory_mib"`
	CPUs      int    `json:"cpus"`
	UEFI      bool   `json:"uefi,omitempty"`
}

type warmSpec struct {
	shape
	Image string `json:"image"`
	// Generation counts the states that were given up, and Discarded is why the last one was.
	Generation int    `json:"generation,omitempty"`
	Discarded  string `json:"discarded,omitempty"`
}

type warmTable = table[warmSpec, host.WarmImage]

// CreateWarmImage stores a warm image and starts to boot it.
func (a *Agent) CreateWarmImage(req host.WarmImageRequest) (host.WarmImage, error) {
	spec := warmSpec{Image: req.Image, shape: shape{MemoryMiB: cmp.Or(req.Memory, defaultMemoryMiB), CPUs: cmp.Or(req.CPUs, 1), UEFI: req.UEFI}}
	if err := cmp.Or(checkName(req.Name), checkSize(spec.MemoryMiB, spec.CPUs)); err != nil {
		return host.WarmImage{}, err
	}
	if req.Image == "" {
		return host.WarmImage{}, invalid("image is required")
	}
	return a.WarmImages.create(req.Name, func(string) (warmSpec, error) {
		base, err := a.Images.parent("image", req.Image)
		if err != nil {
			return spec, err
		}
		spec.ImageID = base.ID
		if twin := a.warmImageOf(spec.shape); twin != nil {
			return spec, conflict("warm-image %q has the same image and shape", twin.Name)
		}
		if err := a.qemu.Usable(spec.UEFI); err != nil {
			return spec, unusable("%v", err)
		}
		return spec, a.checkRoom("", vmSpec{MemoryMiB: spec.MemoryMiB})
	})
}

// DeleteWarmImage also ends a boot that is under way, which for a guest that never answers takes long.
func (a *Agent) DeleteWarmImage(ref host.Ref) (host.WarmImage, error) {
	return a.WarmImages.change(ref, func(r *record[warmSpec]) error {
		r.State, r.Error = host.Deleting, ""
		return a.warm.CheckUnused(r)
	})
}

func (a *Agent) warmImageOf(s shape) *record[warmSpec] {
	return a.WarmImages.first(func(r *record[warmSpec]) bool { return r.Spec.shape == s })
}

func warmImagesOf(image string) func(*record[warmSpec]) bool {
	return func(r *record[warmSpec]) bool { return r.Spec.Image == image }
}

type warmDriver struct {
	*Agent
	// loading guards loaded, and is taken before the agent's lock.
	loading sync.Mutex
	loaded  map[string]*warmstate.State // by stateDir
}

// A state has the directory of its generation, so that one that was given up is never taken for its successor.
func (d *warmDriver) stateDir(r *record[warmSpec]) string {
	return filepath.Join(d.dir(r), fmt.Sprint(r.Spec.Generation))
}

func (d *warmDriver) dir(r *record[warmSpec]) string {
	return filepath.Join(d.cfg.Database.Path, "warm", r.ID)
}

// Ensure starts afresh: an interrupted boot is not worth resuming.
func (d *warmDriver) Ensure(ctx context.Context, r *record[warmSpec]) (host.State, error) {
	if _, err := d.Images.awaitBuilt(ctx, r.Spec.Image); err != nil {
		return "", err
	}
	if err := d.Remove(ctx, r); err != nil {
		return "", err
	}
	if err := cmp.Or(d.bootAndSave(ctx, r), d.removeTemplate(ctx, r)); err != nil {
		return "", err
	}
	_, err := d.state(ctx, r)
	return host.Running, err
}

// state loads a saved state once, for all clones.
func (d *warmDriver) state(ctx context.Context, r *record[warmSpec]) (*warmstate.State, error) {
	d.loading.Lock()
	defer d.loading.Unlock()
	dir := d.stateDir(r)
	if state := d.loaded[dir]; state != nil {
		return state, nil
	}
	platform, err := d.qemu.Platform()
	if err != nil {
		return nil, err
	}
	state, err := warmstate.Load(ctx, dir, platform)
	if err == nil {
		d.loaded[dir] = state
	}
	return state, err
}

// loadAll finds out after a start, before a VM has to, which states an upgrade or a crash has spoilt.
func (d *warmDriver) loadAll() {
	for _, r := range d.WarmImages.snapshot() {
		if r.State != host.Running {
			continue
		}
		if _, err := d.state(d.running, r); err != nil && d.running.Err() == nil {
			d.discard(r, err)
		}
	}
}

// discard has a state made again, unless that has already happened.
func (d *warmDriver) discard(spoilt *record[warmSpec], cause error) {
	_, err := d.WarmImages.change(spoilt.status().Ref(), func(r *record[warmSpec]) error {
		if r.State == host.Running && r.Spec.Generation == spoilt.Spec.Generation {
			d.log.Warn("a warm image is of no use, and is made again", "name", r.Name, "err", cause)
			r.State, r.Spec.Generation, r.Spec.Discarded = host.Creating, r.Spec.Generation+1, cause.Error()
		}
		return nil
	})
	if err != nil && host.CodeOf(err) != host.CodeNotFound {
		d.log.Error("cannot have a warm image made again", "name", spoilt.Name, "err", err)
	}
}

// CheckUnused lets one go that could not be made again, since it has nothing left.
func (d *warmDriver) CheckUnused(r *record[warmSpec]) error {
	isClone := func(vm *record[vmSpec]) bool { return r.Built && vm.Spec.Boot.WarmID == r.ID }
	return d.VMs.mustGoFirst(isClone, "warm-image", r.Name)
}

// Remove harms no clone: each has its own disk, and holds the memory open.
func (d *warmDriver) Remove(ctx context.Context, r *record[warmSpec]) error {
	failures := []error{d.removeTemplate(ctx, r)}
	d.loading.Lock()
	defer d.loading.Unlock()
	for dir, state := range d.loaded {
		if filepath.Dir(dir) == d.dir(r) {
			failures = append(failures, state.Close())
			delete(d.loaded, dir)
		}
	}
	return errors.Join(append(failures, warmstate.Remove(d.dir(r)))...)
}

func (d *warmDriver) Inspect(context.Context, *record[warmSpec]) findings { return findings{} }

func (d *warmDriver) View(r *record[warmSpec]) host.WarmImage {
	spec := r.Spec
	return host.WarmImage{Status: r.status(), Image: spec.Image, Memory: spec.MemoryMiB, CPUs: spec.CPUs, UEFI: spec.UEFI, RemadeBecause: spec.Discarded}
}
