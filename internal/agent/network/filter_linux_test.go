package network

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var stranger = net.HardwareAddr{0x52, 0, 0, 0, 0, 0x99}

// passes sends frame and then last, and reports whether both arrived.
func passes(t *testing.T, write func([]byte), to *os.File, frame, last []byte) bool {
	t.Helper()
	write(frame)
	write(last)
	return slices.ContainsFunc(readUntil(t, to, "last"), func(got []byte) bool { return bytes.Equal(got, frame) })
}

func TestGuestCannotSpoof(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	a, b := addPort(&v, 0, "10.0.1.10", cidr("10.244.1.0/24"), cidr("10.0.1.0/29")), addPort(&v, 0, "10.0.1.11", cidr("10.244.2.0/24"))
	r.ensure(v)
	from, to := r.tap(v, a), r.tap(v, b)
	write, last := func(frame []byte) { send(t, from, frame) }, udp(b.MAC, a.MAC, "10.0.1.10:9", "10.0.1.11:9", "last")
	data := func(source string) []byte { return udp(b.MAC, a.MAC, source, "10.0.1.11:9", "data") }

	for name, frame := range map[string][]byte{
		"own address": data("10.0.1.10:9"), "allowed source": data("10.244.1.7:9"),
		"honest ARP": arp(a.MAC, a.MAC, "10.0.1.10", "10.0.1.11"), "ARP probe": arp(a.MAC, a.MAC, "0.0.0.0", "10.0.1.10"),
		"ARP for an allowed source": arp(a.MAC, a.MAC, "10.0.1.5", "10.0.1.11"),
	} {
		assert.True(t, passes(t, write, to, frame, last), name)
	}
	for name, frame := range map[string][]byte{
		"other MAC":     udp(b.MAC, stranger, "10.0.1.10:9", "10.0.1.11:9", "data"),
		"other address": data("10.0.1.12:9"), "another port's range": data("10.244.2.7:9"),
		"gateway within an allowed range": data("10.0.1.1:9"), "no address": data("0.0.0.0:9"),
		"ARP with other MAC":     arp(a.MAC, stranger, "10.0.1.10", "10.0.1.11"),
		"ARP with other address": arp(a.MAC, a.MAC, "10.0.1.12", "10.0.1.11"),
		"ARP as the gateway":     arp(a.MAC, a.MAC, "10.0.1.1", "10.0.1.11"),
		"DHCP answer":            udp(broadcast, a.MAC, "10.0.1.10:1067", "255.255.255.255:68", "data"),
		"DHCP request":           udp(broadcast, a.MAC, "0.0.0.0:68", "255.255.255.255:67", "data"),
		"VLAN tag":               tagged(data("10.0.1.10:9")), "IPv6": ipv6(a.MAC),
	} {
		assert.False(t, passes(t, write, to, frame, last), name)
	}

	metadata, gateway := r.listen(r.inside(v), ":80"), v.Subnets[0].gatewayMAC()
	write(udp(gateway, a.MAC, "10.0.1.5:9", "169.254.169.254:80", "from an allowed source"))
	for group := range byte(16) {
		write(udp(net.HardwareAddr{0x01, 0x80, 0xc2, 0, 0, group}, stranger, "10.0.1.11:9", "169.254.169.254:80", "to a link-local group"))
	}
	assert.NotContains(t, r.run(r.inside(v), "bridge fdb show"), stranger.String())
	ownMAC, err := net.ParseMAC(strings.Fields(r.run(r.inside(v), "ip link set "+a.Tap()+" nomaster; ip -br link show "+a.Tap()))[2])
	require.NoError(t, err)
	write(udp(ownMAC, a.MAC, "10.0.1.11:9", "169.254.169.254:80", "from outside the bridge"))
	r.ensure(v)
	write(udp(gateway, a.MAC, "10.0.1.10:9", "169.254.169.254:80", "honest"))
	got, _ := receive(t, metadata)
	assert.Equal(t, "honest", got)

	r.run(r.inside(v), "nft flush table bridge drover")
	frame := data("10.0.1.12:9")
	write(frame)
	r.ensure(v)
	assert.False(t, passes(t, write, to, frame, last), "an emptied table lets nothing through")
}

func TestRepliesCarryFinishedChecksums(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	a := addPort(&v, 0, "10.0.1.10")
	r.ensure(v)
	tap, server := r.tap(v, a), r.listen(r.inside(v), ":67")
	request := func(client net.HardwareAddr) string { return string(append(make([]byte, 28), client...)) }
	for _, payload := range []string{"too short", request(stranger), request(a.MAC)} {
		send(t, tap, udp(broadcast, a.MAC, "0.0.0.0:68", "255.255.255.255:67", payload))
	}
	got, _ := receive(t, server)
	assert.Equal(t, request(a.MAC), got, "only a request in the guest's own name arrives")

	offerChecksumOffload(t, tap)
	_, err := server.WriteTo([]byte("offer!"), &net.UDPAddr{IP: a.IP.AsSlice(), Port: 68})
	require.NoError(t, err)
	frames := readUntil(t, tap, "offer!")
	reply := frames[len(frames)-1]
	assert.Equal(t, be16(0), checksum(slices.Concat(reply[26:], be16(17), be16(len(reply)-34))))
}

func TestDHCPIsLimitedForEachTap(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	loud, quiet := addPort(&v, 0, "10.0.1.10"), addPort(&v, 0, "10.0.1.11")
	r.ensure(v)
	taps, server := map[string]*os.File{loud.ID: r.tap(v, loud), quiet.ID: r.tap(v, quiet)}, r.listen(r.inside(v), ":67")
	ask := func(port Port) {
		send(t, taps[port.ID], udp(broadcast, port.MAC, "0.0.0.0:68", "255.255.255.255:67", string(make([]byte, 28))+string(port.MAC)))
	}
	began, passed := time.Now(), 0
	for range 10 {
		for range dhcpBurst {
			ask(loud)
		}
		ask(quiet)
		for got, _ := receive(t, server); !strings.HasSuffix(got, string(quiet.MAC)); got, _ = receive(t, server) {
			passed++
		}
		assert.Empty(t, r.problems(v), "what the kernel counts is no drift")
		r.ensure(v) // which must not refill the allowance
	}
	assert.GreaterOrEqual(t, passed, dhcpBurst)
	assert.LessOrEqual(t, float64(passed), 1+dhcpBurst+dhcpPerSecond*time.Since(began).Seconds())
	assert.Contains(t, r.run(r.inside(v), "nft list set bridge drover dhcp_rates"), `"`+loud.Tap()+`" limit rate over 10/second burst 50 packets`)
}

func TestOutsideReachesGuestsAndNothingElse(t *testing.T) {
	t.Parallel()
	for _, mode := range []Mode{Bridged, PublicIP, VXLAN} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			r, v := newRig(t), plan("vp", mode, VXLAN)
			a, b := addPort(&v, 0, "10.0.1.10"), addPort(&v, 1, "10.0.2.10")
			r.ensure(v)
			lan := r.wire(r.ns, "wire", "ip link set wire master lan up")
			write := func(frame []byte) { send(t, lan, frame) }
			if mode == VXLAN {
				peer := r.listen(r.ns, "127.0.0.1:0")
				write = func(frame []byte) {
					_, err := peer.WriteTo(append([]byte{8, 0, 0, 0, 0, 0, 101, 0}, frame...), &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 4789})
					require.NoError(t, err)
				}
			}
			tapA, tapB, metadata := r.tap(v, a), r.tap(v, b), r.listen(r.inside(v), ":80")
			gateway, last := v.Subnets[0].gatewayMAC(), udp(a.MAC, stranger, "10.0.1.99:9", "10.0.1.10:9", "last")
			offer := udp(broadcast, stranger, "10.0.1.99:67", "255.255.255.255:68", "offer")

			assert.True(t, passes(t, write, tapA, udp(a.MAC, stranger, "192.0.2.7:9", "10.0.1.10:9", "data"), last))
			for name, frame := range map[string][]byte{
				"DHCP answer": offer, "tagged DHCP answer": tagged(offer), "IPv6": ipv6(stranger),
				"ARP as the gateway": arp(stranger, stranger, "10.0.1.1", "10.0.1.10"),
				"as metadata":        udp(a.MAC, stranger, "169.254.169.254:80", "10.0.1.10:9", "data"),
			} {
				assert.False(t, passes(t, write, tapA, frame, last), name)
			}

			write(udp(gateway, stranger, "10.0.1.10:9", "169.254.169.254:80", "intruder"))
			passes(t, write, tapA, udp(gateway, stranger, "10.0.1.99:9", "10.0.2.10:9", "intruder"), last)
			send(t, tapA, udp(gateway, a.MAC, "10.0.1.10:9", "169.254.169.254:80", "guest"))
			send(t, tapA, udp(gateway, a.MAC, "10.0.1.10:9", "10.0.2.10:9", "routed"))
			got, _ := receive(t, metadata)
			assert.Equal(t, "guest", got)
			assert.NotContains(t, string(slices.Concat(readUntil(t, tapB, "routed")...)), "intruder")

			if mode != VXLAN {
				write, last = func(frame []byte) { send(t, tapA, frame) }, udp(stranger, a.MAC, "10.0.1.10:9", "192.0.2.7:9", "last")
				assert.False(t, passes(t, write, lan, udp(stranger, a.MAC, "10.0.1.10:9", "169.254.169.254:80", "data"), last))
				assert.False(t, passes(t, write, lan, arp(a.MAC, a.MAC, "10.0.1.10", "10.0.1.1"), last))
			}
		})
	}
}

func TestVPCsOnOneBridgeNeverMeet(t *testing.T) {
	t.Parallel()
	r, v, w := newRig(t), plan("vp-a", Bridged), plan("vp-b", Bridged)
	a, b := addPort(&v, 0, "10.0.1.10"), addPort(&w, 0, "10.0.1.11")
	r.ensure(v)
	r.ensure(w)
	lan, tapA, tapB := r.wire(r.ns, "wire", "ip link set wire master lan up"), r.tap(v, a), r.tap(w, b)
	send(t, tapA, udp(broadcast, a.MAC, "10.0.1.10:9", "10.0.1.255:9", "secret"))
	readUntil(t, lan, "secret")
	send(t, lan, udp(b.MAC, stranger, "10.0.1.99:9", "10.0.1.11:9", "last"))
	assert.NotContains(t, string(slices.Concat(readUntil(t, tapB, "last")...)), "secret")
}

func TestForeignDropPolicyIsReportedAndLeft(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN, Bridged)
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		t.Skip("without br_netfilter, no FORWARD chain sees bridged frames")
	}
	assert.Empty(t, r.Advice(v))
	rules := r.run(r.ns, `echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables; nft add table ip filter
		nft 'add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }'; nft list ruleset`)
	a, b := addPort(&v, 0, "10.0.1.10"), addPort(&v, 0, "10.0.1.11")
	r.ensure(v)
	r.converse(r.guest(v, a), r.guest(v, b), b.IP, 100)
	require.Len(t, r.Advice(v), 1)
	assert.Regexp(t, `"ip filter FORWARD".* subnet sn-2`, r.Advice(v)[0])
	assert.Equal(t, rules, r.run(r.ns, "nft list ruleset"))
}

func TestFilterHoldsThousandsOfPorts(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	for i := range 3000 {
		addPort(&v, 0, fmt.Sprintf("10.0.%d.%d", 1+i/200, 10+i%200), cidr(fmt.Sprintf("10.244.%d.0/%d", i%256, 20+i%5)))
	}
	last := v.Ports[2999]
	require.NoError(t, r.EnsurePort(v, last))
	assert.Empty(t, r.CheckPort(v, last))
	v.Ports = v.Ports[2990:]
	assert.NotEmpty(t, r.CheckVPC(v))
	require.NoError(t, r.EnsureVPC(v))
	assert.Empty(t, append(r.CheckVPC(v), r.CheckPort(v, last)...))
}

func offerChecksumOffload(t *testing.T, tap *os.File) {
	raw, err := tap.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, unix.IoctlSetInt(int(fd), unix.TUNSETOFFLOAD, unix.TUN_F_CSUM)) }))
}
