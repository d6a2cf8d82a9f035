//go:build linux

package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// MaxVirtualBytes is the size of the largest disk.
const MaxVirtualBytes = 64 << 40

const (
	qcow2Magic         = "QFI\xfb"
	qcow2V2HeaderBytes = 72
	qcow2DataFileBit   = 1 << 2
	qcow2MaxBackingLen = 1023

	extensionEnd           = 0
	extensionBackingFormat = 0xe2792aca
	extensionDataFile      = 0x44415441
)

var errDataFile = fmt.Errorf("%w: it keeps its data in an external file; flatten it with qemu-img convert", ErrNotAllowed)

// foreign is what people mistake for a usable image. As a raw disk it would silently fail to boot.
var foreign = []struct {
	offset      int
	magic, name string
}{
	{0, "KDMV", "VMDK"}, {0, "COWD", "VMDK"}, {0, "# Disk DescriptorFile", "VMDK"},
	{0, "QED\x00", "QED"}, {0, "vhdxfile", "VHDX"}, {0, "conectix", "VHD"}, {64, "\x7f\x10\xda\xbe", "VDI"},
	{0, "\x1f\x8b\x08", "gzip"}, {0, "\xfd7zXZ\x00", "xz"}, {0, "\x28\xb5\x2f\xfd", "zstd"},
	{0, "BZh", "bzip2"}, {0, "PK\x03\x04", "zip"}, {257, "ustar", "tar"},
	{0, "<!DOCTYPE", "HTML"}, {0, "<!doctype", "HTML"}, {0, "<html", "HTML"},
}

// header is what a file says about itself.
type header struct {
	format        Format
	virtualBytes  int64
	backing       string
	backingFormat Format
}

// readHeader reads a file in the given format, or guesses the format if that is empty.
func readHeader(file io.ReaderAt, size int64, format Format) (h header, err error) {
	if format == "" {
		if format, err = probe(file); err != nil {
			return header{}, err
		}
	}
	switch format {
	case Raw:
		h = header{format: Raw, virtualBytes: size}
	case QCOW2:
		h, err = readQCOW2(file)
	default:
		err = unsupported(fmt.Sprintf("%.32q", format))
	}
	if err == nil && (h.virtualBytes <= 0 || h.virtualBytes > MaxVirtualBytes) {
		err = fmt.Errorf("%w: its size is %d bytes, and must be from 1 byte to %d TiB", ErrNotAllowed, uint64(h.virtualBytes), MaxVirtualBytes>>40)
	}
	return h, err
}

func probe(file io.ReaderAt) (Format, error) {
	start := make([]byte, 512)
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	if bytes.HasPrefix(start, []byte(qcow2Magic)) {
		return QCOW2, nil
	}
	for _, kind := range foreign {
		if bytes.HasPrefix(start[kind.offset:], []byte(kind.magic)) {
			return "", unsupported(kind.name)
		}
	}
	return Raw, nil
}

func unsupported(format string) error {
	return fmt.Errorf("%w: its format is %s; unpack or convert it to raw or qcow2", ErrNotAllowed, format)
}

type qcow2Header struct {
	Magic         [4]byte
	Version       uint32
	BackingOffset int64
	BackingLength uint32
	ClusterBits   uint32
	Size          int64
	Encryption    uint32
	_             [36]byte
	// The rest is in version 3 only.
	Incompatible uint64
	_            [20]byte
	HeaderLength uint32
}

func readQCOW2(file io.ReaderAt) (header, error) {
	damaged := fmt.Errorf("%w: its qcow2 header is missing or damaged", ErrNotAllowed)
	var q qcow2Header
	if binary.Read(io.NewSectionReader(file, 0, 512), binary.BigEndian, &q) != nil || string(q.Magic[:]) != qcow2Magic {
		return header{}, damaged
	}
	if q.Version == 2 {
		q.Incompatible, q.HeaderLength = 0, qcow2V2HeaderBytes
	}
	switch {
	case q.Version != 2 && q.Version != 3:
		return header{}, unsupported(fmt.Sprintf("qcow version %d", q.Version))
	case q.Encryption != 0:
		return header{}, unsupported("encrypted qcow2")
	case q.Incompatible&qcow2DataFileBit != 0:
		return header{}, errDataFile
	case q.ClusterBits < 9 || q.ClusterBits > 21 || q.BackingLength > qcow2MaxBackingLen:
		return header{}, damaged
	}

	h := header{format: QCOW2, virtualBytes: q.Size}
	end := int64(1) << q.ClusterBits
	if q.BackingOffset != 0 {
		name := make([]byte, q.BackingLength)
		if _, err := file.ReadAt(name, q.BackingOffset); err != nil {
			return header{}, damaged
		}
		h.backing, end = string(name), min(end, q.BackingOffset)
	}
	for offset := int64(q.HeaderLength); offset+8 <= end; {
		var extension struct{ Kind, Length uint32 }
		if binary.Read(io.NewSectionReader(file, offset, 8), binary.BigEndian, &extension) != nil {
			return header{}, damaged
		}
		switch extension.Kind {
		case extensionEnd:
			return h, nil
		case extensionDataFile:
			return header{}, errDataFile
		case extensionBackingFormat:
			name := make([]byte, min(extension.Length, 32))
			if _, err := file.ReadAt(name, offset+8); err != nil {
				return header{}, damaged
			}
			h.backingFormat = Format(strings.TrimRight(string(name), "\x00"))
		}
		offset += 8 + (int64(extension.Length)+7)&^7
	}
	return h, nil
}
