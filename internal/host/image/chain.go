//go:build linux

// Package image opens disks without trusting their content, and keeps a catalogue of images.
package image

import (
	"errors"
	"os"
)

// Format is a disk format, by QEMU's name for it.
type Format string

// The supported formats.
const (
	Raw   Format = "raw"
	QCOW2 Format = "qcow2"
)

// Layer is one open file of a disk.
type Layer struct {
	File   *os.File
	Format Format
}

// Chain is a disk, open for writing, followed by its backing files, open for reading.
// Close it once QEMU has started: while it is open, QEMU's locks on the files outlive QEMU.
type Chain []Layer

// Close closes every file.
func (c Chain) Close() error {
	var errs []error
	for _, layer := range c {
		errs = append(errs, layer.File.Close())
	}
	return errors.Join(errs...)
}
