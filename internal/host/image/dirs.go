//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxBackingFiles bounds a chain, and so catches loops.
const MaxBackingFiles = 16

// ErrNotAllowed means that a file is in the wrong place, of the wrong kind, or refers to one that is.
var ErrNotAllowed = errors.New("not allowed")

// Dirs are the directories that users' disks may be in. Their files are only ever opened.
type Dirs []string

// Info is what Inspect found, to be stored and given to Open.
type Info struct {
	// Path has no symbolic links.
	Path         string    `json:"path"`
	Format       Format    `json:"format"`
	VirtualBytes int64     `json:"virtual_bytes"`
	Backing      []Backing `json:"backing,omitempty"`
}

// Backing is a file that a disk reads through to.
type Backing struct {
	Path   string `json:"path"`
	Format Format `json:"format"`
}

// Inspect checks a disk and its backing files. Errors wrap ErrNotAllowed or fs.ErrNotExist.
// A guest can write any header into a raw disk, so block devices and files named *.raw
// are raw whatever they hold.
func (d Dirs) Inspect(ctx context.Context, path string) (Info, error) {
	if err := ctx.Err(); err != nil {
		return Info{}, err
	}
	info, chain, err := d.walk(path, "", os.O_RDONLY)
	if err != nil {
		return Info{}, err
	}
	return info, chain.Close()
}

// Open opens an inspected disk in its stored format, provided that it is still made of the same files.
func (d Dirs) Open(stored Info) (Chain, error) {
	if stored.Format == "" {
		return nil, fmt.Errorf("disk %q has no stored format", stored.Path)
	}
	info, chain, err := d.walk(stored.Path, stored.Format, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	if info.Path != stored.Path || !slices.Equal(info.Backing, stored.Backing) {
		_ = chain.Close()
		return nil, fmt.Errorf("disk %q: %w: it leads to other files than when it was attached; create the VM again", stored.Path, ErrNotAllowed)
	}
	return chain, nil
}

func (d Dirs) walk(path string, format Format, access int) (Info, Chain, error) {
	file, h, err := d.openLayer(path, format, access)
	if err != nil {
		return Info{}, nil, fmt.Errorf("disk %q: %w", path, err)
	}
	info := Info{Path: file.Name(), Format: h.format, VirtualBytes: h.virtualBytes}
	chain := Chain{{file, h.format}}
	for h.backing != "" {
		name := h.backing
		if len(info.Backing) == MaxBackingFiles {
			err = fmt.Errorf("%w: the chain loops or has more than %d backing files", ErrNotAllowed, MaxBackingFiles)
		} else {
			file, h, err = d.openBacking(file.Name(), h)
		}
		if err != nil {
			_ = chain.Close()
			return Info{}, nil, fmt.Errorf("disk %q: backing file %q: %w", path, name, err)
		}
		info.Backing = append(info.Backing, Backing{file.Name(), h.format})
		chain = append(chain, Layer{file, h.format})
	}
	return info, chain, nil
}

func (d Dirs) openBacking(overlay string, h header) (*os.File, header, error) {
	if first, _, _ := strings.Cut(h.backing, "/"); strings.Contains(first, ":") {
		return nil, header{}, fmt.Errorf("%w: it is not a plain file name", ErrNotAllowed)
	}
	if h.backingFormat == "" {
		return nil, header{}, fmt.Errorf("%w: the overlay does not state its format; set it with qemu-img rebase -u -b FILE -F FORMAT", ErrNotAllowed)
	}
	path := h.backing
	if !filepath.IsAbs(path) {
		path = filepath.Dir(overlay) + "/" + path // Join would drop ".." without following links
	}
	return d.openLayer(path, h.backingFormat, os.O_RDONLY)
}

func (d Dirs) openLayer(path string, format Format, access int) (*os.File, header, error) {
	file, kind, err := d.open(path, access)
	if err != nil {
		return nil, header{}, err
	}
	if format == "" && (!kind.IsRegular() || filepath.Ext(file.Name()) == ".raw") {
		format = Raw
	}
	var h header
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		h, err = readHeader(file, size, format)
	}
	if err != nil {
		_ = file.Close()
		return nil, header{}, err
	}
	return file, h, nil
}

// open pins the file without opening it, asks the kernel where that file is, and only then
// opens it through the pin. Swapping a link in between changes nothing.
// The result is named by its resolved path.
func (d Dirs) open(path string, access int) (*os.File, fs.FileMode, error) {
	if !filepath.IsAbs(path) {
		return nil, 0, fmt.Errorf("%w: the path must be absolute", ErrNotAllowed)
	}
	outside := fmt.Errorf("%w: it is outside storage.allowed_dirs %q", ErrNotAllowed, []string(d))
	pin, err := os.OpenFile(path, unix.O_PATH, 0)
	switch {
	case err == nil:
		defer pin.Close()
	case !d.contain(filepath.Clean(path)): // whether it exists is not the caller's business
		return nil, 0, outside
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, fs.ErrNotExist
	default:
		return nil, 0, fmt.Errorf("%w: %w", ErrNotAllowed, errors.Unwrap(err))
	}

	pinned := fmt.Sprintf("/proc/self/fd/%d", pin.Fd())
	resolved, err := os.Readlink(pinned)
	if err != nil {
		return nil, 0, err
	}
	if !d.contain(resolved) {
		return nil, 0, outside
	}
	stat, err := pin.Stat()
	if err != nil {
		return nil, 0, err
	}
	kind := stat.Mode().Type()
	if !kind.IsRegular() && kind != fs.ModeDevice {
		return nil, 0, fmt.Errorf("%w: it is neither a regular file nor a block device", ErrNotAllowed)
	}
	fd, err := unix.Open(pinned, access|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	return os.NewFile(uintptr(fd), resolved), kind, nil
}

func (d Dirs) contain(path string) bool {
	under := func(dir string) bool {
		relative, err := filepath.Rel(dir, path)
		return err == nil && filepath.IsLocal(relative)
	}
	return slices.ContainsFunc(d, func(dir string) bool {
		resolved, err := filepath.EvalSymlinks(dir)
		return under(dir) || err == nil && under(resolved)
	})
}
