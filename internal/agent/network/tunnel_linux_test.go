package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// converse sends one packet of the given size each way, with no second try.
func (r *rig) converse(from, to *os.File, address netip.Addr, size int) {
	r.t.Helper()
	client, server := r.listen(from, ":0"), r.listen(to, ":0")
	message := strings.Repeat("x", size-28)
	_, err := client.WriteTo([]byte(message), &net.UDPAddr{IP: address.AsSlice(), Port: server.LocalAddr().(*net.UDPAddr).Port})
	require.NoError(r.t, err)
	got, sender := receive(r.t, server)
	_, err = server.WriteTo([]byte(got), sender)
	require.NoError(r.t, err)
	got, _ = receive(r.t, client)
	require.Equal(r.t, message, got)
}

func TestGuestsMeetAcrossHostsAtFullMTU(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		a, b, suffix, uplink string
		mtu                  int
	}{
		"IPv4 by routes": {"192.0.2.1", "192.0.2.2", "/24", "", 1450},
		"IPv4 by uplink": {"192.0.2.1", "192.0.2.2", "/24", "eth0", 1450},
		"IPv6 by routes": {"2001:db8::1", "2001:db8::2", "/64 nodad", "", 1430},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, peers := newRig(t), newRig(t), []netip.Addr{ip(c.a), ip(c.b)}
			a.run(a.ns, fmt.Sprintf("ip link add eth0 up type veth peer eth0 netns /proc/%d/fd/%d; ip address add %s dev eth0", os.Getpid(), b.ns.Fd(), c.a+c.suffix))
			b.run(b.ns, "ip link set eth0 up; ip address add "+c.b+c.suffix+" dev eth0")
			mtu, err := a.OverlayMTU(c.uplink, peers)
			require.NoError(t, err)
			require.Equal(t, c.mtu, mtu)

			v, w := plan("vp", VXLAN, VXLAN), plan("vp", VXLAN, VXLAN)
			for _, s := range []*Subnet{&v.Subnets[0], &v.Subnets[1], &w.Subnets[0], &w.Subnets[1]} {
				s.MTU, s.Uplink = mtu, c.uplink
			}
			here, near, far := addPort(&v, 0, "10.0.1.10"), addPort(&w, 0, "10.0.1.20"), addPort(&w, 1, "10.0.2.20")
			a.ensure(v)
			v.Peers, w.Peers = peers, peers
			a.ensure(v)
			b.ensure(w)
			assert.Empty(t, append(a.problems(v), b.problems(w)...))
			guest := a.guest(v, here)
			a.converse(guest, b.guest(w, near), near.IP, mtu)
			farGuest := b.guest(w, far)
			a.converse(guest, farGuest, far.IP, mtu)
			for _, ns := range []*os.File{a.ns, b.ns, a.inside(v), b.inside(w), guest, farGuest} {
				assert.NotRegexp(t, `FragCreates +[1-9]`, a.run(ns, "nstat -asz"))
			}

			// Both addresses pass to new guests, which the old neighbours find at once.
			w.Ports = nil
			require.NoError(t, b.RemovePort(w, near))
			require.NoError(t, b.RemovePort(w, far))
			near, far = addPort(&w, 0, "10.0.1.20"), addPort(&w, 1, "10.0.2.20")
			b.ensure(w)
			a.converse(b.guest(w, near), guest, here.IP, mtu)
			a.converse(b.guest(w, far), guest, here.IP, mtu)
		})
	}
}

func TestFloodEntriesFollowPeersAndSpareOthers(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	r.ensure(v)
	tunnel := v.Subnets[0].tunnel()
	r.run(r.inside(v), "bridge fdb append 00:00:00:00:00:00 dev "+tunnel+" dst 192.0.2.9")
	for _, peers := range [][]netip.Addr{{ip("192.0.2.2"), ip("192.0.2.3")}, {ip("192.0.2.3"), ip("192.0.2.9")}, nil} {
		v.Peers = peers
		assert.NotEmpty(t, r.problems(v))
		r.restart()
		r.ensure(v)
		assert.Empty(t, r.problems(v))
		want := map[string]bool{"192.0.2.9": true}
		for _, peer := range peers {
			want[peer.String()] = true
		}
		have := map[string]bool{}
		for _, peer := range strings.Fields(r.run(r.inside(v), "bridge fdb show dev "+tunnel+" | sed -n 's/.* dst \\([^ ]*\\).*/\\1/p'")) {
			have[peer] = true
		}
		assert.Equal(t, want, have)
	}
}

func TestQuestionsAboutTheHost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	mtu := func(uplink string, peers ...netip.Addr) int {
		mtu, err := r.OverlayMTU(uplink, peers)
		require.NoError(t, err)
		return mtu
	}
	assert.Equal(t, []int{1450, 1450, 1430}, []int{mtu(""), mtu("", ip("192.0.2.2")), mtu("", ip("2001:db8::2"))})
	_, err := r.DefaultGateway()
	require.ErrorContains(t, err, "no IPv4 default gateway")
	_, err = r.Uplink("a-name-too-long-for-a-link")
	require.ErrorIs(t, err, ErrNoLink)

	r.run(r.ns, "ip link set lan mtu 9000; ip address add 192.0.2.1/24 dev lan; ip route add default via 192.0.2.254; ip link add theirs type vxlan id 7 dstport 4789")
	assert.Equal(t, []int{8950, 8950, 8950}, []int{mtu(""), mtu("lan"), mtu("", ip("192.0.2.2"))})
	gateway, err := r.DefaultGateway()
	require.NoError(t, err)
	assert.Equal(t, ip("192.0.2.254"), gateway)
	info, err := r.Uplink("lan")
	require.NoError(t, err)
	assert.Equal(t, UplinkInfo{IsBridge: true, MTU: 9000}, info)

	r.ensure(plan("vp", VXLAN))
	for vni, want := range map[int]bool{7: true, 101: true, 8: false} {
		used, err := r.VNIInUse(vni)
		require.NoError(t, err)
		assert.Equal(t, want, used, vni)
	}
}

func TestATunnelHoldsAllThePeersThatTheAgentAdmits(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	for peer := ip("198.18.0.1"); len(v.Peers) < 1024; peer = peer.Next() {
		v.Peers = append(v.Peers, peer)
	}
	r.ensure(v)
	v.Peers[0] = ip("198.19.0.1")
	r.ensure(v)
	assert.Empty(t, r.problems(v))
	entries := r.run(r.inside(v), "bridge fdb | grep ^00:00:00:00:00:00")
	assert.Equal(t, 1024, strings.Count(entries, "\n"))
	assert.NotContains(t, entries, "dst 198.18.0.1 ")
}
