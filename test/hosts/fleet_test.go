package hosts

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

func TestTwoHostsShareANetworkAndOneIsCutOff(t *testing.T) {
	t.Parallel()
	f := tinyFleet(t, roomy, roomy)
	p := f.StartProvider(tinyType, 2, append(noKubernetes, "--reconcile-interval", "200ms")...)
	s := contract.Shard{T: t, Client: p}
	ids := s.In()
	nearID, spareID, farID := ids[0], ids[1], ids[2]

	s.Begin(contract.Plain(contract.Create, nearID))
	s.Begin(contract.Plain(contract.Create, farID))
	a, b := f.Hosts["a"], f.Hosts["b"]
	rig.Eventually(t, "a VM", func() (bool, string) { return len(vmsOn(a)) > 0, p.Log() })
	p.Restart()
	_, near := f.Locate(s.Await(nearID, contract.Idle).GetHost().GetRef())
	_, far := f.Locate(s.Await(farID, contract.Idle).GetHost().GetRef())
	require.Len(t, vmsOn(a), 1)
	require.Len(t, vmsOn(b), 1)

	require.Equal(t, "1450\n", a.InGuest(near, "cat /sys/class/net/eth0/mtu"))
	const pingFar = "ping -c1 -W2 -s 1422 10.77.2.1"
	a.InGuest(near, pingFar)
	b.InGuest(far, "ping -c1 -W2 -s 1422 10.77.1.1")
	before := s.Walk(farID, contract.Configure)

	f.Cut("b")
	require.NotZero(t, a.TryInGuest(near, pingFar).ExitCode)
	p.Restart()
	p.AwaitLog(`agent does not answer.* zone=b`)
	s.Walk(spareID, contract.Create, contract.Delete)
	require.Len(t, vmsOn(a), 1)
	require.True(t, proto.Equal(before, s.Get(farID)))
	s.Begin(contract.Plain(contract.Drain, farID))
	s.Walk(nearID, contract.Configure, contract.Drain)
	require.Equal(t, contract.Draining, s.Get(farID).GetState())

	f.Mend("b")
	s.Await(farID, contract.Idle)
	p.AwaitLog(`agent answers again" zone=b`)
	a.InGuest(near, pingFar)
	s.Walk(farID, contract.Delete)
	s.Walk(nearID, contract.Delete)
	require.Empty(t, append(vmsOn(a), vmsOn(b)...))
	require.NotContains(t, p.Log(), a.Token())
}

func TestPeersFollowTheFileEvenOnAHostThatWasAway(t *testing.T) {
	t.Parallel()
	f := tinyFleet(t, "", "")
	awaitPeers := func(zone string, want ...string) {
		rig.Eventually(t, "the peers of "+zone, func() (bool, string) {
			vpc, err := f.Hosts[zone].VPCs().Get(t.Context(), host.Ref{Name: "drover"})
			return err == nil && fmt.Sprint(vpc.Peers) == fmt.Sprint(want), fmt.Sprint(vpc.Peers, err)
		})
	}
	p := rig.StartProvider(t, "--hosts", f.File("a"))
	awaitPeers("a")
	f.Hosts["a"].Kill()
	p.Restart("--hosts", f.File("b", "a"))
	awaitPeers("b", f.Underlay("a"))
	f.Start("a")
	awaitPeers("a", f.Underlay("b"))
	p.Restart("--hosts", f.File("b"))
	awaitPeers("b")
}

func TestNATFollowsTheFile(t *testing.T) {
	t.Parallel()
	f := tinyFleet(t, "")
	for _, nat := range []bool{true, false} {
		f.Network = fmt.Sprintf("{nat: %t}", nat)
		p := rig.StartProvider(t, "--hosts", f.File())
		vpc, err := f.Hosts["a"].VPCs().Get(t.Context(), host.Ref{Name: "drover"})
		require.NoError(t, err)
		require.Equal(t, nat, vpc.NAT)
		p.Kill()
	}
}

func TestContract(t *testing.T) {
	testenv.Full(t)
	f := tinyFleet(t, roomy, roomy)
	contract.Run(t, f.StartProvider(tinyType, 2, append(noKubernetes, "--reconcile-interval", "1s")...), 40)
	require.Empty(t, append(vmsOn(f.Hosts["a"]), vmsOn(f.Hosts["b"])...))
}
