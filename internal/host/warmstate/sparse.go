//go:build linux

package warmstate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const pageBytes = 4096

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeroPage   [pageBytes]byte
)

func copyToPath(ctx context.Context, path string, from *os.File) (uint32, error) {
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	sum, err := copySparse(ctx, to, from)
	return sum, errors.Join(err, to.Sync(), to.Close())
}

// copySparse copies the pages that are not all zeros. Its checksum does not depend on which of the others are holes.
func copySparse(ctx context.Context, to, from *os.File) (sum uint32, err error) {
	size, err := from.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	sum = addNumber(sum, size)
	buffer := make([]byte, 256*pageBytes)
	for offset := int64(0); offset < size; offset += int64(len(buffer)) {
		if offset, err = from.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return 0, err
		}
		offset -= offset % pageBytes
		chunk := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := from.ReadAt(chunk, offset); err != nil || ctx.Err() != nil {
			return 0, cmp.Or(err, ctx.Err())
		}
		for start, end := 0, 0; start < len(chunk); start = end + pageBytes {
			for end = start; end < len(chunk); {
				page := chunk[end:min(end+pageBytes, len(chunk))]
				if bytes.Equal(page, zeroPage[:len(page)]) {
					break
				}
				sum = crc32.Update(addNumber(sum, offset+int64(end)), castagnoli, page)
				end += len(page)
			}
			if _, err := to.WriteAt(chunk[start:end], offset+int64(start)); err != nil {
				return 0, err
			}
		}
	}
	return sum, to.Truncate(size)
}

func addNumber(sum uint32, n int64) uint32 {
	return crc32.Update(sum, castagnoli, binary.BigEndian.AppendUint64(nil, uint64(n)))
}
