package link

import (
	"bytes"
	"os"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
)

// Sysctl reads a setting such as "net/ipv4/ip_forward".
func (n *Namespace) Sysctl(name string) (value string, err error) {
	err = netns.Do(n.File, func() error {
		content, err := os.ReadFile("/proc/sys/" + name)
		value = strings.TrimSpace(string(content))
		return err
	})
	return value, err
}

// SetSysctl writes a setting.
func (n *Namespace) SetSysctl(name, value string) error {
	return netns.Do(n.File, func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) })
}

// ChecksumOffload reports whether the link leaves the checksums of what it sends unfinished.
func (n *Namespace) ChecksumOffload(name string) (bool, error) {
	on, err := n.ethtool(name, unix.ETHTOOL_GTXCSUM, 0)
	return on != 0, err
}

// DisableChecksumOffload makes the link finish the checksums of what it sends.
func (n *Namespace) DisableChecksumOffload(name string) error {
	_, err := n.ethtool(name, unix.ETHTOOL_STXCSUM, 0)
	return err
}

func (n *Namespace) ethtool(name string, command, data uint32) (uint32, error) {
	value := &struct{ command, data uint32 }{command, data}
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value unsafe.Pointer
		_     [24]byte
	}{value: unsafe.Pointer(value)}
	copy(request.name[:], name)
	err := netns.Do(n.File, func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
			return os.NewSyscallError("ethtool", errno)
		}
		return nil
	})
	return value.data, err
}

// Isolated reports whether a bridge port is cut off from the bridge's other isolated ports. The library would
// list every port of the namespace to tell.
func (n *Namespace) Isolated(port netlink.Link) (bool, error) {
	value, err := n.info(port, nl.IFLA_INFO_SLAVE_DATA, unix.IFLA_BRPORT_ISOLATED)
	return bytes.Equal(value, []byte{1}), err
}

// lldpGroup selects 01:80:c2:00:00:0e in a bridge's group_fwd_mask.
var lldpGroup = nl.Uint16Attr(1 << 0x0e)

// ForwardsLLDP reports whether ForwardLLDP is in force.
func (n *Namespace) ForwardsLLDP(bridge netlink.Link) (bool, error) {
	value, err := n.info(bridge, nl.IFLA_INFO_DATA, unix.IFLA_BR_GROUP_FWD_MASK)
	return bytes.Equal(value, lldpGroup), err
}

// ForwardLLDP makes a bridge treat frames for LLDP's address like any other multicast.
func (n *Namespace) ForwardLLDP(bridge netlink.Link) error {
	return n.change(bridge, nl.NewRtAttr(unix.IFLA_BR_GROUP_FWD_MASK, lldpGroup))
}

func (n *Namespace) info(l netlink.Link, section, attribute uint16) ([]byte, error) {
	replies, err := n.request(unix.RTM_GETLINK, l)
	if err != nil || len(replies) == 0 {
		return nil, err
	}
	return nested(replies[0][unix.SizeofIfInfomsg:], unix.IFLA_LINKINFO, section, attribute), nil
}

// change sets just these attributes of the link's kind. The library would send all, and some cannot be changed.
func (n *Namespace) change(l netlink.Link, attrs ...*nl.RtAttr) error {
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated(l.Type()))
	data := info.AddRtAttr(nl.IFLA_INFO_DATA, nil)
	for _, attr := range attrs {
		data.AddChild(attr)
	}
	_, err := n.request(unix.RTM_NEWLINK, l, info)
	return err
}

func (n *Namespace) request(kind int, l netlink.Link, attrs ...*nl.RtAttr) (replies [][]byte, err error) {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_ACK)
	message := nl.NewIfInfomsg(unix.AF_UNSPEC)
	message.Index = int32(l.Attrs().Index)
	request.AddData(message)
	for _, attr := range attrs {
		request.AddData(attr)
	}
	err = netns.Do(n.File, func() error {
		replies, err = request.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
	return replies, err
}

func nested(data []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return data
	}
	attrs, _ := nl.ParseRouteAttr(data)
	for _, attr := range attrs {
		if attr.Attr.Type&nl.NLA_TYPE_MASK == path[0] {
			return nested(attr.Value, path[1:]...)
		}
	}
	return nil
}
