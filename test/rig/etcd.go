package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

// Etcd is a real etcd cluster on loopback.
type Etcd struct {
	Members []*Process
	// Endpoints are HOST:PORT.
	Endpoints []string
	t         testing.TB
	args      [][]string
}

// StartEtcd starts members that speak the scheme, http or https, to their clients.
func StartEtcd(t testing.TB, members int, scheme string, moreArgs ...string) *Etcd {
	testenv.Programs(t, "etcd")
	e := &Etcd{t: t, Members: make([]*Process, members)}
	addresses := freeAddresses(t, 2*members)
	e.Endpoints = addresses[:members]
	var peers []string
	for i, address := range addresses[members:] {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, address))
	}
	for i, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		clientURL := scheme + "://" + e.Endpoints[i]
		e.args = append(e.args, append([]string{
			"--name", name, "--data-dir", t.TempDir(), "--initial-cluster", strings.Join(peers, ","), "--logger", "zap", "--pre-vote",
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		}, moreArgs...))
		e.Revive(i)
	}
	for _, member := range e.Members {
		member.AwaitLog("serving client traffic")
	}
	return e
}

// Revive starts a member that is not running.
func (e *Etcd) Revive(member int) {
	e.Members[member] = Start(e.t, exec.Command("etcd", e.args[member]...))
}

// Freeze makes a member silent to its peers and clients, with its connections left open, as a cut cable does.
func (e *Etcd) Freeze(member int) (thaw func()) {
	e.Members[member].Signal(syscall.SIGSTOP)
	return func() { e.Members[member].Signal(syscall.SIGCONT) }
}

// URL is a value for --state.
func (e *Etcd) URL(prefix string) string {
	return "etcd://" + strings.Join(e.Endpoints, ",") + "/" + prefix
}

// freeAddresses are below the ports that the kernel hands out, so that they stay free until they are used.
func freeAddresses(t testing.TB, count int) (addresses []string) {
	for len(addresses) < count {
		port := int(nextPort.Add(1))
		require.Less(t, port, 32768, "no free port")
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			addresses = append(addresses, listener.Addr().String())
			require.NoError(t, listener.Close())
		}
	}
	return addresses
}

var nextPort atomic.Int32

// Test programs that run side by side begin at different ports.
func init() { nextPort.Store(int32(12000 + os.Getpid()%200*100)) }
