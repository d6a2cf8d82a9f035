package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"drover/internal/host/link"
	"drover/internal/host/netns"
)

var errNoNamespace = errors.New("the VPC has no network namespace")

// Host is the kernel's side of every VPC on one host. Calls for one VPC must not overlap; calls for different VPCs
// may. The VPC argument is always the whole plan, which for a removal already lacks the thing removed.
type Host struct {
	dir     string
	home    *os.File
	homeErr error
	// inhabited finds, by mark, namespaces that lost their name while no agent held them.
	inhabited func() map[string][]string

	// gate orders changes to what all VPCs share on the host: its forwarding and its table.
	gate sync.Mutex

	mu sync.Mutex
	// held keeps each namespace alive, by VPC ID, so that losing its name loses nothing else.
	held map[string]*os.File
}

// New returns the Host for the caller's network namespace. VPCs' namespaces are named in netnsDir.
func New(netnsDir string) *Host {
	h := &Host{dir: netnsDir, held: map[string]*os.File{}, inhabited: sync.OnceValue(inhabitedNamespaces)}
	h.home, h.homeErr = netns.Current()
	return h
}

// NamespaceExists reports whether the name is taken, by anyone.
func (h *Host) NamespaceExists(name string) bool {
	_, err := os.Lstat(h.path(name))
	return err == nil
}

// Namespace opens the VPC's namespace, even one that has lost its name. The caller closes it.
func (h *Host) Namespace(v VPC) (*os.File, error) {
	ns, _, err := h.locate(v)
	if err != nil {
		return nil, err
	}
	if ns == nil {
		return nil, fmt.Errorf("%s: %w", h.path(v.Name), errNoNamespace)
	}
	fd, err := unix.FcntlInt(ns.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", h.path(v.Name), err)
	}
	return os.NewFile(uintptr(fd), h.path(v.Name)), nil
}

func (h *Host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *Host) openHome() (*link.Namespace, error) {
	if h.homeErr != nil {
		return nil, fmt.Errorf("opening the host's network namespace: %w", h.homeErr)
	}
	return link.Open(h.home)
}

// naming is what a VPC's name in netnsDir refers to.
type naming int

const (
	absent naming = iota
	bound
	leftover // our file, without its mount
	foreign
)

// locate finds the VPC's namespace, or nil. The Host keeps the file: do not close it.
func (h *Host) locate(v VPC) (*os.File, naming, error) {
	h.mu.Lock()
	held := h.held[v.ID]
	h.mu.Unlock()

	name := foreign
	named, err := netns.Open(h.dir, v.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		name = absent
	case errors.Is(err, netns.ErrNotMounted):
		if netns.Marked(h.dir, v.Name, v.mark()) {
			name = leftover
		}
	case err != nil:
		return nil, name, err
	case held != nil && sameFile(held, named):
		named.Close()
		return held, bound, nil
	default:
		mark, err := markOf(named)
		if mark == v.mark() {
			return h.hold(v, named), bound, nil
		}
		named.Close()
		if err != nil {
			return nil, name, err
		}
	}
	if held != nil {
		return held, name, nil
	}
	for _, path := range h.inhabited()[v.mark()] {
		if ns, mark := openMarked(path); mark == v.mark() {
			return h.hold(v, ns), name, nil
		} else if ns != nil {
			ns.Close()
		}
	}
	return nil, name, nil
}

// establish finds or makes the VPC's namespace, and sees that it has its name.
func (h *Host) establish(v VPC) (*os.File, error) {
	ns, name, err := h.locate(v)
	switch {
	case err != nil || name == bound:
		return ns, err
	case name == foreign:
		return nil, fmt.Errorf("%s exists and Drover did not make it for this VPC; remove it or choose another name", h.path(v.Name))
	case name == leftover:
		if err := netns.Unbind(h.dir, v.Name); err != nil {
			return nil, err
		}
	}
	if ns == nil {
		if ns, err = newMarked(v.mark()); err != nil {
			return nil, fmt.Errorf("making a network namespace: %w", err)
		}
		h.hold(v, ns)
	}
	return ns, netns.Bind(ns, h.dir, v.Name, v.mark())
}

// hold makes ns the VPC's namespace. Nil lets go of it.
func (h *Host) hold(v VPC, ns *os.File) *os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.held[v.ID]; old != nil {
		if ns != nil && sameFile(old, ns) {
			ns.Close()
			return old
		}
		old.Close()
		delete(h.held, v.ID)
	}
	if ns != nil {
		h.held[v.ID] = ns
	}
	return ns
}

func sameFile(a, b *os.File) bool {
	x, errX := a.Stat()
	y, errY := b.Stat()
	return errX == nil && errY == nil && os.SameFile(x, y)
}
