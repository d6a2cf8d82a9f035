package agent

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"drover/api/host"
	"drover/internal/host/image"
)

const maxSourceBytes = 8192

type imageSpec struct {
	// Source is fit to show. SealedSource is the whole of it, since a URL may hold credentials.
	Source       string `json:"source"`
	SealedSource []byte `json:"sealed_source"`
	SHA256       string `json:"sha256,omitempty"`
	Bytes        int64  `json:"bytes,omitempty"`
	VirtualBytes int64  `json:"virtual_bytes,omitempty"`
}

type imageTable = table[imageSpec, host.Image]

var sha256Digits = regexp.MustCompile(`^([0-9a-f]{64})?$`)

// CreateImage stores an image and starts to import it.
func (a *Agent) CreateImage(req host.ImageRequest) (host.Image, error) {
	spec := imageSpec{Source: image.Redact(req.Source), SHA256: strings.TrimPrefix(strings.ToLower(strings.TrimSpace(req.SHA256)), "sha256:")}
	if err := checkName(req.Name); err != nil {
		return host.Image{}, err
	}
	switch {
	case !sha256Digits.MatchString(spec.SHA256):
		return host.Image{}, invalid("sha256 must be 64 hexadecimal digits")
	case req.Source == "" || len(req.Source) > maxSourceBytes:
		return host.Image{}, invalid("source is required, and has at most %d bytes", maxSourceBytes)
	case spec.SHA256 == "" && strings.Contains(req.Source, "://"):
		return host.Image{}, invalid("sha256 is required for a URL")
	}
	if err := a.catalogue.CheckSource(req.Source); err != nil {
		return host.Image{}, a.unusableFile("source", err)
	}
	return a.Images.create(req.Name, func(id string) (imageSpec, error) {
		spec.SealedSource = a.sealer.Seal([]byte(req.Source), id)
		return spec, nil
	})
}

type imageDriver struct {
	*Agent
	progress sync.Map // of importProgress, by the image's id
}

type importProgress struct{ done, total int64 }

func (d *imageDriver) Ensure(ctx context.Context, r *record[imageSpec]) (host.State, error) {
	source, err := d.sealer.Unseal(r.Spec.SealedSource, r.ID)
	if err != nil {
		return "", fmt.Errorf("read the stored source: %w", err)
	}
	defer d.progress.Delete(r.ID)
	imported, err := d.catalogue.Import(ctx, r.ID, string(source), r.Spec.SHA256, func(done, total int64) {
		d.progress.Store(r.ID, importProgress{done, total})
	})
	if err != nil {
		return "", err
	}
	return host.Running, d.Images.amend(r.Name, func(spec *imageSpec) {
		spec.SHA256, spec.Bytes, spec.VirtualBytes = imported.SHA256, imported.Bytes, imported.VirtualBytes
	})
}

func (d *imageDriver) CheckUnused(r *record[imageSpec]) error {
	return cmp.Or(d.VMs.mustGoFirst(vmsOn(r.Name), "image", r.Name), d.WarmImages.mustGoFirst(warmImagesOf(r.Name), "image", r.Name),
		d.checkNoUnknownVM(r.Name))
}

func vmsOn(name string) func(*record[vmSpec]) bool {
	return func(r *record[vmSpec]) bool {
		return slices.ContainsFunc(r.Spec.Disks, func(disk diskSpec) bool { return disk.Image == name })
	}
}

func (d *imageDriver) Remove(ctx context.Context, r *record[imageSpec]) error {
	if r.State == host.Deleting {
		if err := cmp.Or(d.VMs.awaitGone(ctx, vmsOn(r.Name)), d.WarmImages.awaitGone(ctx, warmImagesOf(r.Name))); err != nil {
			return err
		}
	}
	return d.catalogue.Remove(r.ID)
}

// Inspect's finding is repaired by importing again, which the stored checksum holds to the same bytes.
func (d *imageDriver) Inspect(_ context.Context, r *record[imageSpec]) findings {
	if err := d.catalogue.Check(r.ID); err != nil {
		return findings{problems: []string{err.Error()}, outage: err.Error()}
	}
	return findings{}
}

func (d *imageDriver) View(r *record[imageSpec]) host.Image {
	spec := r.Spec
	view := host.Image{Status: r.status(), Source: spec.Source, SHA256: spec.SHA256, Bytes: spec.Bytes, BytesDone: spec.Bytes, VirtualBytes: spec.VirtualBytes}
	if progress, importing := d.progress.Load(r.ID); importing {
		view.BytesDone, view.Bytes = progress.(importProgress).done, progress.(importProgress).total
	}
	return view
}
