package network

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

func TestDriftIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN, Bridged)
	v.Peers = []netip.Addr{ip("192.0.2.2")}
	a, b := addPort(&v, 0, "10.0.1.10", cidr("10.244.0.0/24")), addPort(&v, 1, "10.0.2.10")
	r.ensure(v)
	require.Empty(t, r.problems(v))
	inside, guestA, guestB := r.inside(v), r.guest(v, a), r.guest(v, b)
	names := strings.NewReplacer("BR", v.Subnets[0].Bridge(), "VX", v.Subnets[0].tunnel(), "UP", v.Subnets[1].innerEnd(), "DV", v.Subnets[1].hostEnd(), "TAP", a.Tap())

	for _, c := range []struct{ damage, problem string }{
		{"ip link set lo down", "interface lo down (in netns)"},
		{"ip address flush dev lo", "lacks address 169.254.169.254/32"},
		{"echo 0 >/proc/sys/net/ipv4/ip_forward", "net.ipv4.ip_forward is 0"},
		{"ip link del BR", "interface BR not found: no such link (in netns)"},
		{"ip link set BR down", "interface BR down (in netns)"},
		{"ip link set BR address 02:00:00:00:00:01", "BR has MAC"},
		{"ip address flush dev BR; ip address add 10.0.1.2/24 dev BR; ip address add 10.0.1.1/24 dev BR", "stray address 10.0.1.2/24"},
		{"ip route del 10.0.1.0/24", "route to 10.0.1.0/24 missing"},
		{"ip link del VX", "interface VX not found"},
		{"bridge fdb del 00:00:00:00:00:00 dev VX dst 192.0.2.2", "does not flood to peer 192.0.2.2"},
		{"ip link del UP", "interface DV not found: no such link (host)"},
		{"ip link set DV nomaster", "DV is not in bridge lan (host)"},
		{"ip link set DV down", "interface DV down (host)"},
		{"ip link set TAP down", "interface TAP down (in netns vp)"},
		{"ip link set TAP nomaster", "TAP is not in bridge BR"},
		{"ip link set TAP mtu 1300", "TAP has MTU 1300, not 1450"},
		{"ip neighbour del 10.0.1.10 dev BR", "neighbour entry 10.0.1.10"},
		{"nft flush ruleset", "table drover is missing"},
		{"nft 'add table bridge drover { flags dormant; }'", "dormant"},
		{"nft insert rule bridge drover from_guest accept", "chain from_guest differ"},
		{"nft 'add chain bridge drover input { policy accept; }'", "chain input was altered"},
		{"nft flush set bridge drover macs", "filter entries of interface TAP differ"},
		{"nft add element bridge drover addresses { TAP . 10.0.1.77 }", "filter entries of interface TAP differ"},
		{"nft flush set bridge drover gateways", "does not protect gateway 10.0.1.1"},
	} {
		ns := inside
		if strings.Contains(c.damage, "DV") {
			ns = r.ns
		}
		r.run(ns, names.Replace(c.damage))
		assert.Contains(t, strings.Join(r.problems(v), "\n"), names.Replace(c.problem), c.damage)
		r.ensure(v)
		require.Empty(t, r.problems(v), c.damage)
	}
	r.converse(guestA, guestB, b.IP, 1450)

	// Handles are never used twice, so a table that was written again lists differently.
	const state = "nft -a list ruleset; ip -br address | cut -c1-16,30-; cat /proc/thread-self/net/route"
	before := r.run(inside, state)
	r.restart()
	r.ensure(v)
	assert.Equal(t, before, r.run(inside, state))
}

func TestDeletedNamespaceGetsItsNameBack(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	a := addPort(&v, 0, "10.0.1.10")
	r.ensure(v)
	r.tap(v, a)
	resident := exec.Command("sleep", "300")
	require.NoError(t, netns.Do(r.inside(v), resident.Start))
	t.Cleanup(func() { _ = resident.Process.Kill(); _ = resident.Wait() })

	for _, mishap := range []func(){
		func() { require.NoError(t, netns.Unbind(r.dir, "vp")) },
		func() { require.NoError(t, netns.Unbind(r.dir, "vp")); r.restart() },
		func() { require.NoError(t, unix.Unmount(r.path("vp"), unix.MNT_DETACH)); r.restart() },
	} {
		mishap()
		assert.Equal(t, []string{"netns missing (" + r.path("vp") + ")"}, r.CheckVPC(v))
		require.NoError(t, r.EnsureVPC(v))
		assert.Empty(t, r.problems(v))
		inUse, err := r.TapInUse(v, a)
		require.NoError(t, err)
		assert.True(t, inUse)
	}
}

func TestNamespaceLostWithNobodyInItIsRebuilt(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN, Bridged)
	a := addPort(&v, 0, "10.0.1.10")
	r.ensure(v)
	r.restart()
	require.NoError(t, netns.Unbind(r.dir, "vp"))
	r.ensure(v)
	assert.Empty(t, r.problems(v))
	inUse, err := r.TapInUse(v, a)
	require.NoError(t, err)
	assert.False(t, inUse)
}

func TestRemovalLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	before := r.run(r.ns, "ip -br link | cut -d' ' -f1")
	for round := range 3 {
		v := plan("vp", VXLAN, Bridged)
		port, subnets := addPort(&v, 0, "10.0.1.10"), v.Subnets
		r.ensure(v)
		inside := r.inside(v)
		v.Ports, v.Subnets = nil, nil
		for range 2 {
			if round > 0 {
				require.NoError(t, r.RemovePort(v, port))
				require.NoError(t, r.RemoveSubnet(v, subnets[0]))
				require.NoError(t, r.RemoveSubnet(v, subnets[1]))
				assert.Equal(t, "lo\n", r.run(inside, "ip -br link | cut -d' ' -f1"))
			}
			require.NoError(t, r.RemoveVPC(v))
		}
		used, err := r.VNIInUse(101)
		require.NoError(t, err)
		assert.False(t, used)
		assert.False(t, r.NamespaceExists("vp"))
		assert.Empty(t, r.held)
		assert.Equal(t, before, r.run(r.ns, "ip -br link | cut -d' ' -f1"))
	}
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	testenv.Namespace(t, r.dir, "theirs")
	require.NoError(t, os.WriteFile(r.path("file"), nil, 0o600))
	ours := plan("ours", Bridged)
	require.NoError(t, r.EnsureVPC(ours))
	for _, name := range []string{"theirs", "file", "ours"} {
		require.ErrorContains(t, r.EnsureVPC(plan(name)), "Drover did not make it")
		require.NoError(t, r.RemoveVPC(plan(name)))
		assert.True(t, r.NamespaceExists(name))
	}
	s := ours.Subnets[0]
	r.run(r.ns, "ip link add "+s.hostEnd()+" type bridge")
	require.ErrorContains(t, r.EnsureSubnet(ours, s), s.hostEnd())
	require.NoError(t, r.RemoveSubnet(ours, s))
	r.run(r.ns, "ip link show "+s.hostEnd())
}

func TestLongNamesLiveInAliases(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, end := range []string{"a", "b"} {
		name := strings.Repeat("n", 62) + end
		v := plan(name, Bridged)
		v.Subnets[0].Name = name
		r.ensure(v)
		assert.Contains(t, r.run(r.ns, "ip link show "+v.Subnets[0].hostEnd()), "alias drover subnet "+name+" of "+name)
	}
}

func BenchmarkVPCWithSubnet(b *testing.B) {
	r := newRig(b)
	for i := 0; b.Loop(); i++ {
		v := plan(fmt.Sprint("vp-", i), VXLAN)
		v.Subnets[0].VNI = 1 + i
		require.NoError(b, r.EnsureVPC(VPC{ID: v.ID, Name: v.Name}))
		require.NoError(b, r.EnsureSubnet(v, v.Subnets[0]))
	}
}
