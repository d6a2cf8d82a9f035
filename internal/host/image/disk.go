//go:build linux

package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"drover/internal/atomicfile"
	"drover/internal/host/process"
)

// CreateDisk makes a copy-on-write overlay of an image, or a blank disk if imageID is empty.
// A size of 0 means the image's. A disk that is already at path is left as it is.
func (c Catalogue) CreateDisk(ctx context.Context, imageID, path string, sizeBytes int64) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	args := []string{"create", "-q", "-f", string(QCOW2)}
	if imageID != "" {
		base, image, err := c.find(imageID)
		if err != nil {
			return err
		}
		if sizeBytes = cmp.Or(sizeBytes, image.VirtualBytes); sizeBytes < image.VirtualBytes {
			return fmt.Errorf("a disk of %d bytes is smaller than its image, which has %d", sizeBytes, image.VirtualBytes)
		}
		// With -u, qemu-img does not open the image.
		args = append(args, "-u", "-b", base, "-F", string(image.Format))
	}
	if sizeBytes <= 0 || sizeBytes > MaxVirtualBytes {
		return fmt.Errorf("a disk's size must be from 1 byte to %d TiB, not %d bytes", MaxVirtualBytes>>40, sizeBytes)
	}
	qemuImg, err := findQEMUImg()
	if err != nil {
		return err
	}

	partial := path + partialSuffix
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(partial)); err != nil {
		return err
	}
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	defer file.Close()
	var complaint head
	args = append(args, partial, strconv.FormatInt((sizeBytes+511)&^511, 10))
	if err := process.Run(ctx, process.Spec{Path: qemuImg, Args: args}, &complaint, &complaint); err != nil {
		return fmt.Errorf("qemu-img create: %w: %s", cmp.Or(ctx.Err(), err), &complaint)
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	// The disk's directory may be new too.
	return errors.Join(atomicfile.SyncDir(filepath.Dir(path)), atomicfile.SyncDir(filepath.Dir(filepath.Dir(path))))
}

// OpenDisk opens a disk from CreateDisk. The backing file named in its header plays no part.
func (c Catalogue) OpenDisk(imageID, path string) (Chain, error) {
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	chain := Chain{{disk, QCOW2}}
	if imageID == "" {
		return chain, nil
	}
	basePath, image, err := c.find(imageID)
	var base *os.File
	if err == nil {
		base, err = os.Open(basePath)
	}
	if err != nil {
		_ = chain.Close()
		return nil, err
	}
	return append(chain, Layer{base, image.Format}), nil
}

func (c Catalogue) find(id string) (path string, image Imported, err error) {
	dir, err := c.dir(id)
	if err != nil {
		return "", image, err
	}
	path = filepath.Join(dir, contentName)
	if image, err = readManifest(dir); err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return "", image, fmt.Errorf("image %s: %w", id, err)
	}
	return path, image, nil
}
