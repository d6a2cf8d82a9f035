package network

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

// frrScript gives FRR a /run of its own, in which netns is the host's directory of namespaces.
const frrScript = `mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/tmp
mkdir /run/netns; mount --rbind "$1" /run/netns; install -d -o frr -g frr /run/frr
cat >/run/frr/bgpd.conf <<END
router bgp 65000
 bgp router-id $2
 no bgp default ipv4-unicast
 neighbor $3 remote-as 65000
 neighbor $3 timers connect 1
 address-family l2vpn evpn
  neighbor $3 activate
  advertise-all-vni
END
/usr/lib/frr/zebra --vrfwnetns -P0 -f /dev/null --log stdout &
until [ -S /run/frr/zserv.api ]; do sleep 0.1; done
/usr/lib/frr/bgpd -P0 -f /run/frr/bgpd.conf --log stdout &
wait`

// startFRR returns the path of its log.
func (r *rig) startFRR(self, neighbour string) string {
	// Namespaces that are named later must show in FRR's mount namespace too.
	require.NoError(r.t, syscall.Mount(r.dir, r.dir, "", syscall.MS_BIND|syscall.MS_REC, ""))
	require.NoError(r.t, syscall.Mount("", r.dir, "", syscall.MS_SHARED, ""))
	log, err := os.Create(filepath.Join(r.t.TempDir(), "frr.log"))
	require.NoError(r.t, err)
	cmd := exec.Command("sh", "-ec", frrScript, "sh", r.dir, self, neighbour)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	require.NoError(r.t, netns.Do(r.ns, cmd.Start))
	r.t.Cleanup(func() {
		assert.NoError(r.t, cmd.Process.Kill())
		_ = cmd.Wait()
		assert.NoError(r.t, syscall.Unmount(r.dir, syscall.MNT_DETACH))
		if log.Close(); r.t.Failed() {
			r.t.Log(r.run(r.ns, "tail -n 40 "+log.Name()))
		}
	})
	return log.Name()
}

// ensureUnderFRR makes the subnets once FRR has found the namespace, since FRR 8.4 can misread the links that are already there.
func (r *rig) ensureUnderFRR(v VPC, log string) {
	r.t.Helper()
	found := func() int {
		text, _ := os.ReadFile(log) // a failure counts nothing
		return strings.Count(string(text), "created VRF "+v.Name)
	}
	before, empty := found(), v
	empty.Subnets, empty.Ports = nil, nil
	r.ensure(empty)
	require.Eventually(r.t, func() bool { return found() > before }, patience, 100*time.Millisecond)
	r.ensure(v)
}

func (r *rig) awaitEntry(v VPC, s Subnet, mac, peer string) {
	r.t.Helper()
	ns, entries := r.inside(v), ""
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if entries = r.run(ns, "bridge fdb show dev "+s.tunnel()); strings.Contains(entries, mac+" dst "+peer) {
			return
		}
	}
	r.t.Fatalf("no entry for %s at %s in:\n%s", mac, peer, entries)
}

func TestFRRFillsTheForwardingTable(t *testing.T) {
	testenv.Full(t)
	testenv.Programs(t, "/usr/lib/frr/zebra", "/usr/lib/frr/bgpd")
	t.Parallel()
	a, b, v, w := newRig(t), newRig(t), plan("vp", VXLAN, VXLAN), plan("vp", VXLAN, VXLAN)
	newInternet(a, b)
	for i := range v.Subnets {
		v.Subnets[i].Uplink, w.Subnets[i].Uplink = "lan", "lan"
	}
	here, near, far := addPort(&v, 0, "10.0.1.10"), addPort(&w, 0, "10.0.1.20"), addPort(&w, 1, "10.0.2.20")
	a.ensure(v)
	a.startFRR("192.0.2.1", "192.0.2.2")
	log := b.startFRR("192.0.2.2", "192.0.2.1")
	require.Eventually(t, func() bool { return strings.Contains(b.run(b.ns, "ss -tn state established"), ":179") }, patience, 100*time.Millisecond)
	b.ensureUnderFRR(w, log)

	guest, nearGuest, farGuest := a.guest(v, here), b.guest(w, near), b.guest(w, far)
	for i := range v.Subnets {
		a.awaitEntry(v, v.Subnets[i], "00:00:00:00:00:00", "192.0.2.2")
		b.awaitEntry(w, w.Subnets[i], "00:00:00:00:00:00", "192.0.2.1")
	}
	a.converse(guest, nearGuest, near.IP, 1450)
	a.converse(guest, farGuest, far.IP, 1450)
	a.awaitEntry(v, v.Subnets[0], near.MAC.String(), "192.0.2.2")
	b.awaitEntry(w, w.Subnets[0], here.MAC.String(), "192.0.2.1")

	// A repair finds no fault with FRR's entries, and leaves them.
	assert.Empty(t, append(a.problems(v), b.problems(w)...))
	a.restart()
	a.ensure(v)
	a.converse(guest, nearGuest, near.IP, 1450)
	a.converse(farGuest, guest, here.IP, 1450)

	// A VPC that is deleted and made again is carried again.
	require.NoError(t, b.RemoveVPC(w))
	w.ID = newID()
	b.ensureUnderFRR(w, log)
	nearGuest = b.guest(w, near)
	b.awaitEntry(w, w.Subnets[0], "00:00:00:00:00:00", "192.0.2.1")
	a.awaitEntry(v, v.Subnets[0], near.MAC.String(), "192.0.2.2")
	a.converse(nearGuest, guest, here.IP, 1450)
}
