package link

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
)

// VnetHeaderSize is the length of the virtio header before each frame on a descriptor fresh from OpenTap.
const VnetHeaderSize = 10

// AddTap makes a persistent tap, which is down. If we die before it is marked, it goes with us.
func (n *Namespace) AddTap(name string) error {
	return n.borrowTap(name, unix.IFF_TUN_EXCL, func(fd int) error {
		tap, err := n.Find(name)
		if err != nil {
			return err
		}
		if err := n.LinkSetGroup(tap, Group); err != nil {
			return err
		}
		return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
	})
}

// OpenTap attaches to one of our taps. The file supports deadlines. Only one can be open at a time.
func (n *Namespace) OpenTap(name string) (*os.File, error) {
	if _, err := n.Own(name); err != nil {
		return nil, fmt.Errorf("opening tap %s: %w", name, err)
	}
	fd, err := n.attach(name, 0)
	if err != nil {
		return nil, fmt.Errorf("opening tap %s: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	// The tap remembers what its last user negotiated.
	if err := errors.Join(unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, VnetHeaderSize), unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 0)); err != nil {
		file.Close()
		return nil, fmt.Errorf("resetting tap %s: %w", name, err)
	}
	n.AwaitCarrier(name)
	return file, nil
}

// TapInUse reports whether some process is attached to the tap.
func (n *Namespace) TapInUse(tap netlink.Link) (bool, error) {
	if flags := tap.Attrs().RawFlags; flags&unix.IFF_UP != 0 {
		return flags&unix.IFF_LOWER_UP != 0, nil
	}
	// A link that is down hides its carrier.
	err := n.borrowTap(tap.Attrs().Name, 0, func(int) error { return nil })
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	return false, err
}

func (n *Namespace) borrowTap(name string, flags uint16, use func(fd int) error) error {
	// A child forked meanwhile would keep the tap busy until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := n.attach(name, flags)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func (n *Namespace) attach(name string, flags uint16) (fd int, err error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR | flags)
	err = netns.Do(n.File, func() error {
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err != nil {
			return fmt.Errorf("opening /dev/net/tun: %w", err)
		}
		if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			unix.Close(fd)
		}
		return err
	})
	return fd, err
}
