//go:build linux

package services

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/guest/dhcp"
)

var errSubnetGone = errors.New("the subnet has been removed")

// servedSubnet is one subnet inside the helper.
type servedSubnet struct {
	bridge string
	// stem and an ending make the path of each of its files.
	stem    string
	log     *slog.Logger
	table   *dhcp.Table
	control *net.UnixListener

	mu     sync.Mutex
	closed bool
	// dnsmasq is nil with the built-in server.
	dnsmasq *dnsmasq
}

func newServedSubnet(order subnetOrders, dnsmasqPath string, log *slog.Logger) *servedSubnet {
	s := &servedSubnet{
		bridge: order.Bridge, stem: filepath.Join(subnetsDir, order.Instance, order.Instance),
		log: log.With("instance", order.Instance),
	}
	s.table = dhcp.NewTable(s.commit)
	if dnsmasqPath != "" {
		s.dnsmasq = &dnsmasq{program: dnsmasqPath, bridge: s.bridge, stem: s.stem, onExit: s.revive}
	} else {
		for _, ending := range dnsmasqEndings {
			_ = os.Remove(s.stem + ending)
		}
	}
	return s
}

func (s *servedSubnet) apply(state dhcp.State) error {
	if err := s.table.Replace(state); err != nil {
		return err
	}
	_, err := linkIndex(s.bridge)
	return err
}

// commit makes the state file and dnsmasq match a state, and touches neither if they do.
func (s *servedSubnet) commit(state dhcp.State) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errSubnetGone
	}
	if s.dnsmasq != nil && state.Subnet != nil {
		if err := s.dnsmasq.ensure(state); err != nil {
			return err
		}
	}
	return ensureFile(s.stem+stateEnding, state.JSON(), private())
}

// revive starts dnsmasq again without waiting for the agent, which may be down.
func (s *servedSubnet) revive() {
	s.log.Warn("dnsmasq ended")
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		time.Sleep(pause)
		err := s.table.Recommit()
		if err == nil || errors.Is(err, errSubnetGone) {
			return
		}
		s.log.Error("dnsmasq did not start again", "error", err)
	}
}

func (s *servedSubnet) problems() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.table.State()
	_, err := linkIndex(s.bridge)
	if err == nil && s.dnsmasq != nil && state.Subnet != nil {
		err = s.dnsmasq.check(state)
	}
	if err != nil {
		return []string{fmt.Sprintf("dhcp server unreachable: %v", err)}
	}
	return nil
}

func (s *servedSubnet) listen(file *os.File) error {
	listener, err := unixListener(file)
	if err != nil {
		return err
	}
	if s.control != nil {
		s.control.Close()
	}
	s.control = listener
	go func() {
		// Once it is closed, the agent's check fails and a new socket comes.
		defer listener.Close()
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				s.table.Control(conn)
			}()
		}
	}()
	return nil
}

func (s *servedSubnet) close() {
	if s.control != nil {
		s.control.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.dnsmasq != nil {
		s.dnsmasq.stop()
	}
}

// linkIndex spares the listing of every link that net.InterfaceByName makes.
func linkIndex(name string) (uint32, error) {
	link, err := unix.NewIfreq(name)
	if err != nil {
		return 0, fmt.Errorf("interface %s not found: %w", name, err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if err := unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, link); err != nil {
		return 0, fmt.Errorf("interface %s not found: %w", name, err)
	}
	return link.Uint32(), nil
}
