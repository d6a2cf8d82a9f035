//go:build linux

package services

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"drover/internal/guest/dhcp"
	"drover/internal/guest/metadata"
)

// SeedURL is where cloud-init finds a guest's documents. It needs its last slash.
const SeedURL = "http://" + metadata.Address + "/"

// maxSocketPath is the longest that an operator's socat can reach.
const maxSocketPath = 107

// The DHCP backends.
const (
	BuiltIn = "two"
	Dnsmasq = "dnsmasq"
)

// Config says where a Manager keeps things.
type Config struct {
	RunDir      string
	MetadataDir string
	NetnsDir    string
	Backend     string
	// Upstreams are the name servers to forward to. With none, those of the host are used.
	Upstreams []netip.Addr
	Log       *slog.Logger
	// OnExit is called, from a goroutine of its own, when a VPC's helper dies unasked.
	OnExit func(vpcName string)
}

// Manager runs one helper process for each VPC. Calls for one VPC must not overlap.
type Manager struct {
	config Config
	// dnsmasq is the program's path, or empty for the built-in server.
	dnsmasq string

	open     context.Context
	close    context.CancelFunc
	watchers sync.WaitGroup

	mu      sync.Mutex
	helpers map[string]*supervisor
}

// New starts nothing. Running helpers are adopted by the first call that names their VPC.
func New(config Config) (*Manager, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	m := &Manager{config: config, helpers: map[string]*supervisor{}}
	switch config.Backend {
	case BuiltIn:
	case Dnsmasq:
		var err error
		if m.dnsmasq, err = exec.LookPath("dnsmasq"); err != nil {
			return nil, fmt.Errorf("dhcp.backend is dnsmasq: %w; install it, or set dhcp.backend to two", err)
		}
	default:
		return nil, fmt.Errorf("unknown dhcp.backend %q: want two or dnsmasq", config.Backend)
	}
	for _, dir := range []string{m.dhcpDir(), m.servicesDir(), config.MetadataDir} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("preparing for DHCP and metadata: %w", err)
		}
	}
	m.open, m.close = context.WithCancel(context.Background())
	return m, nil
}

// Close leaves the helpers running. OnExit is not called after it returns.
func (m *Manager) Close() {
	m.close()
	m.watchers.Wait()
}

// InstanceName chooses the name of a subnet's socket and files: the documented one if it fits and is free.
func (m *Manager) InstanceName(vpc, subnetName, subnetID string, taken func(string) bool) string {
	name := vpc + "_br-" + subnetName[strings.Index(subnetName, "-")+1:]
	if len(m.SocketPath(name)) > maxSocketPath || taken(name) {
		return subnetID
	}
	return name
}

// SocketPath is where a subnet's DHCP control socket is.
func (m *Manager) SocketPath(instance string) string {
	return filepath.Join(m.dhcpDir(), instance+".sock")
}

func (m *Manager) dhcpDir() string     { return filepath.Join(m.config.RunDir, "dhcp") }
func (m *Manager) servicesDir() string { return filepath.Join(m.config.RunDir, "services") }

// Ensure returns once DHCP and metadata serve exactly this plan. The namespace and its bridges must exist.
func (m *Manager) Ensure(ctx context.Context, vpc VPC) error {
	if len(vpc.Subnets) == 0 {
		return m.Remove(ctx, vpc)
	}
	if err := errors.Join(m.serve(ctx, vpc), m.homeOf(vpc).prune(vpc)); err != nil {
		return fmt.Errorf("configuring DHCP and metadata for vpc %s: %w", vpc.Name, err)
	}
	return nil
}

// Withdraw is Ensure for a plan that has lost a subnet or a guest. Trouble with the rest must not block that deletion,
// so it is left for the checks to find, along with any reservation that a helper out of reach has kept.
func (m *Manager) Withdraw(ctx context.Context, vpc VPC) error {
	if len(vpc.Subnets) == 0 {
		return m.Remove(ctx, vpc)
	}
	if err := m.serve(ctx, vpc); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		m.config.Log.Warn("part of a VPC's DHCP and metadata could not be configured", "vpc", vpc.Name, "err", err)
	}
	return m.homeOf(vpc).prune(vpc)
}

// serve goes on past the trouble of one subnet or guest, which must not hold back the others.
// Files come before the helper hears of them, and are pruned after it has let go.
func (m *Manager) serve(ctx context.Context, vpc VPC) error {
	orders, err := vpc.orders()
	if err != nil {
		return err
	}
	orders.Zone = m.zone(vpc)
	helper := m.supervisor(vpc)
	unfurnished := helper.home.furnish(vpc)
	if err := helper.ensureRunning(ctx); err != nil {
		return errors.Join(unfurnished, fmt.Errorf("starting the helper: %w", err))
	}
	_, err = helper.call(ctx, request{Apply: &orders}, nil)
	for _, subnet := range vpc.Subnets {
		err = errors.Join(err, m.ensureSocket(ctx, helper, subnet.Instance))
	}
	return errors.Join(unfurnished, err)
}

// Remove ends the VPC's helper and removes its files, whatever subnets and guests the plan lists.
func (m *Manager) Remove(ctx context.Context, vpc VPC) error {
	helper := m.supervisor(vpc)
	err := helper.stop(ctx)
	if err == nil {
		err = helper.killStrays(ctx)
	}
	if err == nil {
		err = helper.home.remove(vpc)
	}
	if err != nil {
		return fmt.Errorf("removing DHCP and metadata of vpc %s: %w", vpc.Name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.helpers, vpc.ID)
	return nil
}

func (m *Manager) supervisor(vpc VPC) *supervisor {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.helpers[vpc.ID] == nil {
		m.helpers[vpc.ID] = &supervisor{manager: m, home: m.homeOf(vpc), log: m.config.Log.With("vpc", vpc.Name)}
	}
	m.helpers[vpc.ID].dns = vpc.Domain != ""
	return m.helpers[vpc.ID]
}

func (m *Manager) ensureSocket(ctx context.Context, helper *supervisor, instance string) error {
	if _, err := m.servedState(ctx, instance); err == nil || ctx.Err() != nil {
		return err
	}
	listener, err := listen(m.SocketPath(instance))
	if err != nil {
		return err
	}
	defer listener.Close()
	_, err = helper.call(ctx, request{Listen: instance}, listener)
	return err
}

// servedState asks a control socket, as an operator would.
func (m *Manager) servedState(ctx context.Context, instance string) (dhcp.State, error) {
	path := m.SocketPath(instance)
	if info, err := os.Lstat(path); err != nil {
		return dhcp.State{}, err
	} else if info.Mode() != os.ModeSocket|0o600 {
		return dhcp.State{}, fmt.Errorf("%s has mode %s, not that of a private socket", path, info.Mode())
	}
	var response dhcp.Response
	if err := exchange(ctx, path, answerTimeout, dhcp.Request{Verb: "get-state"}, nil, &response); err != nil {
		return dhcp.State{}, err
	}
	if response.State == nil {
		return dhcp.State{}, fmt.Errorf("%s gave no state: %s", path, response.Error)
	}
	return *response.State, nil
}
