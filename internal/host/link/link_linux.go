package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
)

// Group marks the links that Drover makes ("drov"). Unlike an alias, the kernel sets it as it creates a link.
const Group = 0x64726f76

var (
	ErrNotFound = errors.New("no such link")
	ErrForeign  = errors.New("a link of that name exists that Drover did not make")
)

// Namespace is a netlink connection to a network namespace.
type Namespace struct {
	*netlink.Handle
	File *os.File
}

// Open connects to ns, which must stay open until Close.
func Open(ns *os.File) (*Namespace, error) {
	n := &Namespace{File: ns}
	err := netns.Do(ns, func() (err error) {
		n.Handle, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, err
	}
	return n, nil
}

// Find returns the named link, whoever made it, or ErrNotFound.
func (n *Namespace) Find(name string) (netlink.Link, error) {
	if name == "" || len(name) >= unix.IFNAMSIZ {
		return nil, ErrNotFound
	}
	l, err := n.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, ErrNotFound
	}
	return l, err
}

// Own is like Find, but refuses a link without our mark with ErrForeign.
func (n *Namespace) Own(name string) (netlink.Link, error) {
	l, err := n.Find(name)
	if err == nil && l.Attrs().Group != Group {
		return nil, ErrForeign
	}
	return l, err
}

// Remove deletes the named link if it exists and is ours.
func (n *Namespace) Remove(name string) error {
	l, err := n.Own(name)
	if err == nil {
		err = n.LinkDel(l)
	}
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrForeign) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("deleting link %s: %w", name, err)
}

// AwaitCarrier gives the kernel a moment to tell a bridge of a port's carrier, without which it drops frames.
func (n *Namespace) AwaitCarrier(name string) {
	for range 100 {
		l, err := n.Find(name)
		if err != nil || l.Attrs().RawFlags&(unix.IFF_UP|unix.IFF_RUNNING) != unix.IFF_UP {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// Attrs describes a new link that bears our mark.
func Attrs(name string, mtu int, mac net.HardwareAddr) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr, attrs.Group = name, mtu, mac, Group
	return attrs
}

// Addresses lists the addresses of l, or of every link if l is nil.
func (n *Namespace) Addresses(l netlink.Link, family int) ([]netip.Prefix, error) {
	addresses, err := Dump(func() ([]netlink.Addr, error) { return n.AddrList(l, family) })
	var prefixes []netip.Prefix
	for _, address := range addresses {
		prefixes = append(prefixes, Prefix(address.IPNet))
	}
	return prefixes, err
}

// Dump repeats a listing that a concurrent change interrupted.
func Dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 20 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// Addr converts from netlink's type. Nil gives the zero Addr.
func Addr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Prefix converts from netlink's type. Nil gives the zero Prefix.
func Prefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(Addr(network.IP), bits)
}

// IPNet converts to netlink's type.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
