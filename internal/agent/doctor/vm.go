//go:build linux

package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/guest/dhcp"
	"drover/internal/host/link"
	"drover/internal/host/netns"
)

const metadataIP = "169.254.169.254"

// checkVM looks at the host itself, not at what the watchdog last saw, and goes on past a broken link of the chain.
func (e *examination) checkVM(ctx context.Context, name string) {
	vm, err := e.api.VMs().Get(ctx, host.Ref{Name: name})
	if err != nil {
		e.Fail("vm", name+": "+err.Error(), "drover vm list")
		return
	}
	e.checkStatus("vm", vm.Status)
	if vm.State == host.Stopped {
		e.Fail("vm", name+" is stopped, by request or by the guest itself", doctor.Command("drover", "vm", "start", name))
	}
	if vm.State != host.Running {
		return
	}
	e.OK("vm", name+" is running")

	var router string
	silent := false
	for _, nic := range vm.Interfaces {
		subnet, err := e.api.Subnets().Get(ctx, host.Ref{Name: nic.Subnet})
		if !e.Passes("subnet", err, repairFix) {
			continue
		}
		e.checkStatus("subnet", subnet.Status)
		ns, err := netns.Open(e.cfg.NetnsDir, subnet.VPC)
		if !e.Passes("tap", err, repairFix) {
			continue
		}
		mute := e.checkTap(ns, nic, subnet)
		e.checkLease(ctx, nic, subnet)
		if nic.Primary {
			router, silent = subnet.InterfaceIP, mute
			e.checkMetadataServer(ctx, ns, subnet.VPC)
		}
		_ = ns.Close() // it was only read
	}
	e.checkDocuments(name)
	e.checkGuest(ctx, vm, router, silent)
}

// checkTap returns true for a sound tap on which the guest has sent nothing.
func (e *examination) checkTap(ns *os.File, nic host.Interface, subnet host.Subnet) (silent bool) {
	links, err := link.Open(ns)
	if !e.Passes("tap", err, repairFix) {
		return false
	}
	defer links.Close()
	where := " in namespace " + subnet.VPC
	tap, tapErr := links.LinkByName(nic.Tap)
	bridge, bridgeErr := links.LinkByName(subnet.Bridge)
	switch {
	case bridgeErr != nil:
		e.Fail("tap", fmt.Sprintf("bridge %s is missing%s: %v", subnet.Bridge, where, bridgeErr), repairFix)
	case tapErr != nil:
		e.Fail("tap", fmt.Sprintf("%s is missing%s: %v", nic.Tap, where, tapErr), repairFix)
	case tap.Attrs().MasterIndex != bridge.Attrs().Index:
		e.Fail("tap", nic.Tap+" is not on bridge "+subnet.Bridge+where, repairFix)
	case tap.Attrs().Flags&bridge.Attrs().Flags&net.FlagUp == 0:
		e.Fail("tap", nic.Tap+" or its bridge "+subnet.Bridge+" is down"+where, repairFix)
	default:
		e.OK("tap", nic.Tap+" is up on bridge "+subnet.Bridge+where)
		return tap.Attrs().Statistics != nil && tap.Attrs().Statistics.RxPackets == 0
	}
	return false
}

func (e *examination) checkLease(ctx context.Context, nic host.Interface, subnet host.Subnet) {
	lease, err := probe(ctx, subnet.DHCPSocket, nic.MAC)
	toMetadata := func(r dhcp.Route) bool {
		return r.To.Addr().String() == metadataIP && r.Via.String() == subnet.InterfaceIP
	}
	if err == nil && e.cfg.DHCP.Backend == "dnsmasq" {
		err = checkDnsmasq(subnet.DHCPSocket)
	}
	switch {
	case err != nil:
		e.Fail("lease", "dhcp server unreachable: "+err.Error(), repairFix)
	case lease == nil:
		e.Fail("lease", "dhcp reservation missing on the server: "+nic.MAC+" gets no answer", repairFix)
	case lease.IP.String() != nic.IP:
		e.Fail("lease", fmt.Sprintf("dhcp reservation diverges: %s is offered %s, not %s", nic.MAC, lease.IP, nic.IP), repairFix)
	case nic.Primary && !slices.ContainsFunc(lease.Routes, toMetadata):
		e.Fail("lease", "it has no route to "+metadataIP+" via "+subnet.InterfaceIP, repairFix)
	default:
		e.OK("lease", nic.MAC+" is offered "+nic.IP)
	}
}

// checkDnsmasq is needed because the helper answers a probe from its own table, whatever has become of dnsmasq.
func checkDnsmasq(socket string) error {
	stem := strings.TrimSuffix(socket, ".sock")
	pid, err := os.ReadFile(stem + ".pid")
	if err != nil {
		return fmt.Errorf("find dnsmasq: %w", err)
	}
	number, _ := strconv.Atoi(strings.TrimSpace(string(pid)))    // no process has zero
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", number)) // empty if it has ended
	switch _, state, _ := strings.Cut(string(stat), " (dnsmasq) "); {
	case state == "" || state[0] == 'Z':
		return fmt.Errorf("dnsmasq has ended; its last words are in %s.log", stem)
	case state[0] == 'T':
		return fmt.Errorf("dnsmasq, process %d, is suspended", number)
	}
	return nil
}

// probe returns nil for a MAC that the server would not answer.
func probe(ctx context.Context, socket, mac string) (*dhcp.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer dhcp.Response
	if err = json.NewEncoder(conn).Encode(dhcp.Request{Verb: "probe", MAC: mac}); err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	if err == nil && !answer.OK {
		err = errors.New(answer.Error)
	}
	return answer.Lease, err
}

func (e *examination) checkMetadataServer(ctx context.Context, ns *os.File, vpc string) {
	err := netns.Do(ns, func() error {
		conn, err := (&net.Dialer{Timeout: askTimeout}).DialContext(ctx, "tcp", metadataIP+":80")
		if err != nil {
			return fmt.Errorf("metadata server unreachable: %w", err)
		}
		return conn.Close()
	})
	if e.Passes("metadata", err, repairFix) {
		e.OK("metadata", "its server listens in namespace "+vpc)
	}
}

func (e *examination) checkDocuments(vm string) {
	path := filepath.Join(e.cfg.Metadata.RunDir, vm, "user-data")
	if info, err := os.Stat(path); e.Passes("user-data", err, repairFix) && info.Size() == 0 {
		e.Warn("user-data", "it is served empty, because the request gave an empty user_data", "# create the VM again with user_data in base64, or without the field")
	} else if err == nil {
		e.OK("user-data", fmt.Sprintf("%s has %d bytes", path, info.Size()))
	}
}
