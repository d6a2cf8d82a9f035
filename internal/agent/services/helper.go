//go:build linux

package services

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/guest/dhcp"
	"drover/internal/guest/dns"
	"drover/internal/guest/metadata"
)

const (
	// HelperCommand is the first argument with which the agent runs its own binary. main must then call RunHelper.
	HelperCommand = "vpc-services"

	dnsmasqVariable = "DROVER_DNSMASQ"
	homeDescriptor  = 3
	agentDescriptor = 4
	// If dnsVariable is true, the sockets of dns.HostSockets follow.
	dnsVariable        = "DROVER_DNS"
	firstDNSDescriptor = 5
)

// helper is the process that serves one VPC. It keeps no plan of its own: the agent that starts it gives it one.
type helper struct {
	identity identity
	dnsmasq  string
	log      *slog.Logger
	shedder  *shedder
	metadata *metadata.Server
	// names is nil in a VPC without DNS.
	names *dns.Server
	// tables maps a bridge's name to its *dhcp.Table.
	tables sync.Map

	mu      sync.Mutex
	subnets map[string]*servedSubnet
}

// RunHelper serves until SIGTERM. All that it needs comes from the descriptors that the agent passed.
func RunHelper() error {
	agent, err := inherit()
	if err != nil {
		return fmt.Errorf("%s is started by the agent, not by hand: %w", HelperCommand, err)
	}
	shedder := &shedder{}
	h := &helper{
		shedder:  shedder,
		identity: identity{Version: protocolVersion, Backend: BuiltIn},
		dnsmasq:  os.Getenv(dnsmasqVariable),
		log:      slog.New(slog.NewTextHandler(io.MultiWriter(shedder, boundedLog{os.Stderr}), nil)),
		subnets:  map[string]*servedSubnet{},
	}
	if h.identity.Namespace, err = inode("/proc/self/ns/net"); err != nil {
		return fmt.Errorf("finding the network namespace: %w", err)
	}
	stopped, failed := make(chan os.Signal, 1), make(chan error, 4)
	signal.Notify(stopped, unix.SIGTERM, unix.SIGINT)

	h.metadata = metadata.NewServer(os.DirFS(guestsDir), h.log)
	web, err := net.Listen("tcp4", metadata.Address+":80")
	if err != nil {
		return fmt.Errorf("opening the metadata port: %w", err)
	}
	go func() { failed <- h.metadata.Serve(web) }()
	if h.dnsmasq != "" {
		h.identity.Backend = Dnsmasq
	} else {
		server, err := dhcp.Listen(h.tableOf, h.log)
		if err != nil {
			return err
		}
		go func() { failed <- server.Serve() }()
	}
	if h.identity.DNS = os.Getenv(dnsVariable) == "true"; h.identity.DNS {
		if h.names, err = dns.Listen(inheritHostSockets(), shedder.schedule, h.log); err != nil {
			return err
		}
		go func() { failed <- h.names.Serve() }()
	}
	go func() { failed <- h.serveAgent(agent) }()
	h.log.Info("started", "backend", h.identity.Backend)

	select {
	case <-stopped:
	case err = <-failed:
	}
	h.mu.Lock() // for good: nothing may start a dnsmasq now
	return errors.Join(err, h.apply(orders{}))
}

func inherit() (*net.UnixListener, error) {
	if err := errors.Join(unix.Fchdir(homeDescriptor), unix.Close(homeDescriptor)); err != nil {
		return nil, err
	}
	unix.Umask(0o077)
	// Run as /proc/self/exe, the process would be listed as "exe".
	_ = os.WriteFile("/proc/self/comm", []byte("drover-services"), 0)
	file := os.NewFile(agentDescriptor, agentSocket)
	defer file.Close()
	return unixListener(file)
}

func inheritHostSockets() (sockets []*os.File) {
	for fd := firstDNSDescriptor; len(sockets) < dns.Sockets; fd++ {
		unix.CloseOnExec(fd) // dnsmasq is not to have them
		sockets = append(sockets, os.NewFile(uintptr(fd), "upstream"))
	}
	return sockets
}

func unixListener(file *os.File) (*net.UnixListener, error) {
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	local, ok := listener.(*net.UnixListener)
	if !ok {
		listener.Close()
		return nil, errors.New("not a Unix socket")
	}
	return local, nil
}

func (h *helper) tableOf(bridge string) *dhcp.Table {
	value, _ := h.tables.Load(bridge)
	table, _ := value.(*dhcp.Table)
	return table
}

// serveAgent takes requests in order, so that one from an agent that was killed cannot overtake its successor's.
func (h *helper) serveAgent(listener *net.UnixListener) error {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return fmt.Errorf("waiting for the agent: %w", err)
		}
		h.shedder.schedule()
		_ = conn.SetReadDeadline(time.Now().Add(answerTimeout))
		question, file, err := receive(conn)
		answer := response{Identity: h.identity}
		if err == nil {
			err = h.handle(question, file, &answer)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		if file != nil {
			file.Close()
		}
		_ = json.NewEncoder(conn).Encode(answer)
		conn.Close()
	}
}

func (h *helper) handle(question request, file *os.File, answer *response) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case question.Apply != nil:
		return h.apply(*question.Apply)
	case question.Log:
		return errors.Join(unix.Dup3(int(file.Fd()), 1, 0), unix.Dup3(int(file.Fd()), 2, 0))
	case question.Zone && h.names != nil:
		answer.Zone = h.names.Zone()
	case question.Guest != "":
		answer.Guest = h.metadata.Guest(question.Guest)
	case question.Listen != "" || question.Subnet != "":
		instance := question.Listen + question.Subnet
		subnet := h.subnets[instance]
		if subnet == nil {
			return fmt.Errorf("the helper does not serve %s", instance)
		} else if question.Listen != "" {
			return subnet.listen(file)
		}
		answer.Problems = subnet.problems()
	}
	return nil
}

func (h *helper) apply(want orders) (err error) {
	h.metadata.SetGuests(want.Guests)
	if h.names != nil && want.Zone != nil {
		h.names.SetZone(*want.Zone)
	}
	for instance, subnet := range h.subnets {
		if !slices.ContainsFunc(want.Subnets, func(o subnetOrders) bool { return o.Instance == instance && o.Bridge == subnet.bridge }) {
			h.tables.Delete(subnet.bridge)
			delete(h.subnets, instance)
			subnet.close()
		}
	}
	for _, order := range want.Subnets {
		subnet := h.subnets[order.Instance]
		if subnet == nil {
			subnet = newServedSubnet(order, h.dnsmasq, h.log)
			h.subnets[order.Instance] = subnet
			h.tables.Store(order.Bridge, subnet.table)
		}
		if failure := subnet.apply(order.State); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", order.Instance, failure))
		}
	}
	return err
}
