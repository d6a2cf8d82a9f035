//go:build linux

package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/atomicfile"
)

// DefaultMaxBytes is the size of the largest file that Import takes, unless the Catalogue says otherwise.
const DefaultMaxBytes = 256 << 30

const (
	manifestVersion = 1
	manifestName    = "image.json"
	contentName     = "disk"
	partialSuffix   = ".partial"
)

// Catalogue keeps read-only images, each in a directory of its own under Dir.
// Calls for the same id must not overlap with its Import or Remove.
type Catalogue struct {
	Dir string
	// Allowed is where files may be imported from.
	Allowed  Dirs
	MaxBytes int64
}

// Imported describes an image. It is kept byte for byte as it came.
type Imported struct {
	SHA256       string `json:"sha256"`
	Bytes        int64  `json:"bytes"`
	VirtualBytes int64  `json:"virtual_bytes"`
	Format       Format `json:"format"`
}

type manifest struct {
	Version int `json:"version"`
	Imported
}

// Import copies an image from a file or an http(s) URL, unless id is there already. The image
// appears whole or not at all. sha256 and progress are optional; total is 0 while unknown.
func (c Catalogue) Import(ctx context.Context, id, source, sha256 string, progress func(done, total int64)) (Imported, error) {
	dir, err := c.dir(id)
	if err != nil {
		return Imported{}, err
	}
	if _, image, err := c.find(id); err == nil {
		return image, checkSum(image.SHA256, sha256)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Imported{}, err
	}

	partial := dir + partialSuffix
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o700)); err != nil {
		return Imported{}, err
	}
	defer os.RemoveAll(partial)
	image, err := c.receive(ctx, filepath.Join(partial, contentName), source, sha256, progress)
	if err != nil {
		return Imported{}, fmt.Errorf("import %q: %w", Redact(source), err)
	}
	text, err := json.Marshal(manifest{manifestVersion, image})
	if err != nil {
		return Imported{}, err
	}
	if err := atomicfile.Write(filepath.Join(partial, manifestName), text, 0o600); err != nil {
		return Imported{}, err
	}
	// What is left of an earlier copy goes only now: disks may rest on it, and the source may be gone for good.
	if err := errors.Join(os.RemoveAll(dir), os.Rename(partial, dir)); err != nil {
		return Imported{}, err
	}
	return image, atomicfile.SyncDir(c.Dir)
}

// Check says why an image cannot be used.
func (c Catalogue) Check(id string) error {
	_, _, err := c.find(id)
	return err
}

// receive judges the copy and not the source, which could change in between.
func (c Catalogue) receive(ctx context.Context, path, source, sha256 string, progress func(done, total int64)) (image Imported, err error) {
	from, total, err := c.openSource(ctx, source)
	if err != nil {
		return image, err
	}
	defer from.Close()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return image, err
	}
	defer file.Close()

	limit := cmp.Or(c.MaxBytes, DefaultMaxBytes)
	image.Bytes, image.SHA256, err = copySparse(file, from, func(done int64) error {
		if max(done, total) > limit {
			return fmt.Errorf("%w: it is larger than %d bytes", ErrNotAllowed, limit)
		}
		if progress != nil {
			progress(done, total)
		}
		return ctx.Err()
	})
	if err != nil {
		return image, err
	}
	if err := checkSum(image.SHA256, sha256); err != nil {
		return image, err
	}
	h, err := readHeader(file, image.Bytes, "")
	if err != nil {
		return image, err
	}
	if h.backing != "" {
		return image, fmt.Errorf("%w: it refers to the backing file %q; flatten it with qemu-img convert", ErrNotAllowed, h.backing)
	}
	if h.format == QCOW2 {
		if err := checkQCOW2(ctx, file); err != nil {
			return image, err
		}
	}
	image.Format, image.VirtualBytes = h.format, h.virtualBytes
	return image, file.Sync()
}

// Remove deletes an image or the remains of its import. Disks made from it no longer open.
func (c Catalogue) Remove(id string) error {
	dir, err := c.dir(id)
	if err != nil {
		return err
	}
	// The manifest goes first, so that half an image is never taken for a whole one.
	return errors.Join(os.RemoveAll(filepath.Join(dir, manifestName)), os.RemoveAll(dir), os.RemoveAll(dir+partialSuffix))
}

func (c Catalogue) dir(id string) (string, error) {
	if id == "" || strings.ContainsAny(id, "/.") {
		return "", fmt.Errorf("invalid image id %q", id)
	}
	return filepath.Abs(filepath.Join(c.Dir, id))
}

func readManifest(dir string) (Imported, error) {
	path := filepath.Join(dir, manifestName)
	text, err := os.ReadFile(path)
	if err != nil {
		return Imported{}, err
	}
	var m manifest
	if err := json.Unmarshal(text, &m); err != nil {
		return Imported{}, fmt.Errorf("%s is damaged; delete the image and import it again: %w", path, err)
	}
	if m.Version != manifestVersion {
		return Imported{}, fmt.Errorf("%s has format %d, and this version reads %d", path, m.Version, manifestVersion)
	}
	if m.Format != Raw && m.Format != QCOW2 || m.VirtualBytes <= 0 {
		return Imported{}, fmt.Errorf("%s is damaged; delete the image and import it again: it lacks a known format or a size", path)
	}
	return m.Imported, nil
}

func checkSum(got, want string) error {
	if want != "" && !strings.EqualFold(got, want) {
		return fmt.Errorf("checksum mismatch: the image's sha256 is %s, not %.64s", got, want)
	}
	return nil
}
