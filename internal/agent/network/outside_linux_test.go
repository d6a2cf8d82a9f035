package network

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

// silence is how long a packet that should be dropped is waited for. A slow machine can only make such a check pass.
const silence = 150 * time.Millisecond

// newInternet joins the hosts, as 192.0.2.1 and up, to a namespace that is their gateway and holds 203.0.113.1
// and a metadata address.
func newInternet(hosts ...*rig) *os.File {
	r := hosts[0]
	internet := testenv.Namespace(r.t, r.t.TempDir(), "internet")
	r.run(internet, `ip link add net up type bridge; ip address add 192.0.2.254/24 dev net
		ip address add 203.0.113.1/32 dev lo; ip address add 169.254.169.253/32 dev lo`)
	for i, host := range hosts {
		host.run(host.ns, fmt.Sprintf(`echo 0 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter
			ip link add eth0 up master lan type veth peer host%d netns /proc/%d/fd/%d
			ip address add 192.0.2.%d/24 dev lan; ip route add default via 192.0.2.254`, i, os.Getpid(), internet.Fd(), i+1))
		r.run(internet, fmt.Sprintf("ip link set host%d master net up", i))
	}
	return internet
}

// serve tells each TCP client its address as seen here, and then echoes.
func (r *rig) serve(ns *os.File, port int) {
	var listener net.Listener
	require.NoError(r.t, netns.Do(ns, func() (err error) { listener, err = net.Listen("tcp4", fmt.Sprint(":", port)); return err }))
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

func dial(ns *os.File, network, address string, timeout time.Duration) (conn net.Conn, err error) {
	err = netns.Do(ns, func() error { conn, err = net.DialTimeout(network, address, timeout); return err })
	return conn, err
}

// connect returns the connection, and the address under which the server sees it. It moves full-sized packets both ways.
func (r *rig) connect(from *os.File, address string) (conn net.Conn, seenAs string) {
	r.t.Helper()
	conn, err := dial(from, "tcp4", address, patience)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fscanln(conn, &seenAs)
	require.NoError(r.t, err)
	require.NoError(r.t, echo(conn, patience))
	return conn, seenAs
}

func echo(conn net.Conn, timeout time.Duration) error {
	data := make([]byte, 8000)
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write(data); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, data)
	return err
}

func (r *rig) seenAs(from *os.File, address string) string {
	r.t.Helper()
	_, seenAs := r.connect(from, address)
	return seenAs
}

func (r *rig) unreachable(from *os.File, addresses ...string) {
	r.t.Helper()
	for _, address := range addresses {
		if conn, err := dial(from, "tcp4", address, silence); !assert.Error(r.t, err, address) {
			conn.Close()
		}
	}
}

// onlyLastArrives sends a datagram to each port in turn. All but the last must be dropped.
func (r *rig) onlyLastArrives(from, to *os.File, address string, ports ...int) {
	r.t.Helper()
	client := r.listen(from, ":0")
	var servers []net.PacketConn
	for _, port := range ports {
		servers = append(servers, r.listen(to, fmt.Sprint(":", port)))
		_, err := client.WriteTo([]byte("data"), &net.UDPAddr{IP: net.ParseIP(address), Port: port})
		require.NoError(r.t, err)
	}
	receive(r.t, servers[len(servers)-1])
	for _, server := range servers {
		require.NoError(r.t, server.SetDeadline(time.Now().Add(silence/3)))
		_, _, err := server.ReadFrom(make([]byte, 10))
		assert.ErrorIs(r.t, err, os.ErrDeadlineExceeded, server.LocalAddr())
		server.Close()
	}
}

func (r *rig) hostState() string {
	return r.run(r.ns, `nft list ruleset; ip rule; ip -4 route show table all | sed 's/ linkdown//'; ip -4 -o address; ip -br link | cut -d' ' -f1
		cd /proc/sys/net/ipv4; grep . ip_forward conf/*/forwarding conf/*/accept_redirects`)
}

func TestTwinVPCsGoOutAndNowhereElse(t *testing.T) {
	t.Parallel()
	r, v, w := newRig(t), plan("vp-a", VXLAN), plan("vp-b", VXLAN)
	internet := newInternet(r)
	r.run(r.ns, "echo 0 >/proc/sys/net/ipv4/conf/all/accept_redirects")
	before := r.hostState()
	w.Subnets[0].VNI++
	a, b := addPort(&v, 0, "10.0.1.10"), addPort(&w, 0, "10.0.1.10")
	r.ensure(v)
	assert.Equal(t, before, r.hostState(), "nothing is opted in")
	guestA := r.guest(v, a)
	r.serve(internet, 80)
	r.unreachable(guestA, "203.0.113.1:80")

	v.NAT, w.NAT = ip("169.254.64.1"), ip("169.254.64.2")
	w.Mappings = []Mapping{{Protocol: TCP, Port: 2080, Transit: ip("169.254.64.3"), Guest: b.IP, GuestPort: 80}}
	r.ensure(v)
	r.ensure(w)
	assert.Empty(t, append(r.problems(v), r.problems(w)...))
	guestB := r.guest(w, b)
	r.serve(guestB, 80)
	r.serve(r.ns, 8080)
	assert.Equal(t, "192.0.2.1", r.seenAs(guestA, "203.0.113.1:80"))
	assert.Equal(t, "192.0.2.1", r.seenAs(guestB, "203.0.113.1:80"))
	r.converse(guestA, internet, ip("192.0.2.254"), 4000)

	r.run(internet, "ip route add 169.254.64.0/19 via 192.0.2.1")
	r.unreachable(internet, "169.254.64.3:2080", "169.254.64.2:80")
	forbidden := []string{"192.0.2.1:8080", "192.0.2.1:2080", "169.254.64.3:2080", "169.254.169.253:80"}
	r.unreachable(guestA, forbidden...)
	r.onlyLastArrives(guestA, internet, "192.0.2.254", 4789, 4790)

	// The host's table and the VPC's each hold without the other.
	r.run(r.inside(v), "nft insert rule ip drover leaving accept")
	r.unreachable(guestA, forbidden...)
	r.onlyLastArrives(guestA, internet, "192.0.2.254", 4789, 4790)
	r.ensure(v)
	r.run(r.ns, "nft flush ruleset")
	r.unreachable(guestA, forbidden...)
	r.ensure(v)
	r.ensure(w)

	require.NoError(t, r.RemoveVPC(w))
	conn, _ := r.connect(guestA, "203.0.113.1:80")
	v.NAT = netip.Addr{}
	r.restart()
	r.ensure(v)
	require.Error(t, echo(conn, silence))
	assert.Equal(t, before, r.hostState())
}

func TestHostForwardsForOthersOnlyIfItDidBefore(t *testing.T) {
	t.Parallel()
	for _, router := range []bool{false, true} {
		r, v := newRig(t), plan("vp", VXLAN)
		internet, behind := newInternet(r), testenv.Namespace(t, t.TempDir(), "behind")
		r.run(r.ns, fmt.Sprintf("ip link add eth1 up type veth peer eth0 netns /proc/%d/fd/%d; ip address add 198.51.100.1/24 dev eth1", os.Getpid(), behind.Fd()))
		r.run(behind, "ip link set eth0 up; ip address add 198.51.100.2/24 dev eth0; ip route add default via 198.51.100.1")
		r.run(internet, "ip route add 198.51.100.0/24 via 192.0.2.1")
		if router {
			r.run(r.ns, "echo 1 >/proc/sys/net/ipv4/ip_forward")
		}
		before := r.hostState()
		v.NAT = ip("169.254.64.1")
		r.ensure(v)
		r.serve(internet, 80)
		r.connect(r.ns, "203.0.113.1:80")
		if router {
			assert.Equal(t, "198.51.100.2", r.seenAs(behind, "203.0.113.1:80"))
		} else {
			r.unreachable(behind, "203.0.113.1:80")
		}
		require.NoError(t, r.RemoveVPC(v))
		assert.Equal(t, before, r.hostState())
	}
}

func TestMappingsOnAVPCThatSpansHosts(t *testing.T) {
	t.Parallel()
	a, b, v, w := newRig(t), newRig(t), plan("vp", VXLAN, VXLAN), plan("vp", VXLAN, VXLAN)
	internet := newInternet(a, b)
	v.Peers = []netip.Addr{ip("192.0.2.1"), ip("192.0.2.2")}
	w.Peers = v.Peers
	here, there := addPort(&v, 0, "10.0.1.10"), addPort(&w, 1, "10.0.2.20")
	floating := Mapping{Address: ip("192.0.2.40"), Transit: ip("169.254.64.9"), Guest: here.IP}
	v.NAT, v.Mappings = ip("169.254.64.1"), []Mapping{floating}
	w.Mappings = []Mapping{
		{Protocol: TCP, Port: 2080, Transit: ip("169.254.64.1"), Guest: there.IP, GuestPort: 80},
		{Protocol: UDP, Address: ip("192.0.2.2"), Port: 2053, Transit: ip("169.254.64.2"), Guest: there.IP, GuestPort: 53},
	}
	a.ensure(v)
	b.ensure(w)
	assert.Empty(t, append(a.problems(v), b.problems(w)...))
	near, far := a.guest(v, here), b.guest(w, there)
	for _, ns := range []*os.File{internet, near, far, b.ns} {
		a.serve(ns, 80)
	}
	assert.Equal(t, "10.0.1.10", a.seenAs(near, "10.0.2.20:80"))
	assert.Equal(t, "192.0.2.40", a.seenAs(near, "203.0.113.1:80"))
	assert.Equal(t, "192.0.2.254", a.seenAs(internet, "192.0.2.40:80"))
	assert.Equal(t, "192.0.2.254", a.seenAs(internet, "192.0.2.2:2080"))
	a.connect(b.ns, "192.0.2.2:2080")
	a.connect(a.ns, "192.0.2.40:80")
	a.unreachable(far, "203.0.113.1:80")
	a.unreachable(near, "192.0.2.2:80")
	server := b.listen(far, ":53")
	_, err := a.listen(internet, ":0").WriteTo([]byte("query"), &net.UDPAddr{IP: net.IPv4(192, 0, 2, 2), Port: 2053})
	require.NoError(t, err)
	receive(t, server)

	// The floating IP moves to the other host, and the gateway follows at once.
	old, _ := a.connect(internet, "192.0.2.40:80")
	floating.Guest = there.IP
	v.Mappings, w.Mappings = nil, append(w.Mappings, floating)
	a.ensure(v)
	require.Error(t, echo(old, silence))
	b.ensure(w)
	assert.Contains(t, a.run(internet, "ip neighbour show 192.0.2.40"), strings.Fields(b.run(b.ns, "ip -br link show lan"))[2])
	assert.Equal(t, "192.0.2.40", a.seenAs(far, "203.0.113.1:80"))
	assert.Equal(t, "192.0.2.1", a.seenAs(near, "203.0.113.1:80"))
	assert.Empty(t, append(a.problems(v), b.problems(w)...))
}

func TestDriftOfTheWayOutIsFoundAndMended(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	internet, port := newInternet(r), addPort(&v, 0, "10.0.1.10")
	v.NAT, v.Mappings = ip("169.254.64.1"), []Mapping{{Address: ip("192.0.2.40"), Transit: ip("169.254.64.2"), Guest: port.IP}}
	r.ensure(v)
	r.serve(r.guest(v, port), 80)
	for ns, damages := range map[*os.File][]string{
		r.ns: {
			"nft flush ruleset", "nft flush table ip drover-" + v.ID, "ip link del " + v.transitLink(), "ip link set " + v.transitLink() + " down",
			"ip route del 169.254.64.2", "ip address flush dev " + v.transitLink(), "ip rule del priority 13",
			"echo 0 >/proc/sys/net/ipv4/ip_forward", "ip address add 192.0.2.7/24 dev lan",
		},
		r.inside(v): {"nft delete table ip drover", "ip route del default", "ip link set " + v.exitLink() + " arp on"},
	} {
		for _, damage := range damages {
			r.run(ns, damage)
			assert.NotEmpty(t, r.CheckOutside(v), damage)
			require.NoError(t, r.EnsureOutside(v), damage)
			assert.Empty(t, r.problems(v), damage)
			r.connect(internet, "192.0.2.40:80")
		}
	}
}

func TestBridgedGuestReachesTheNetworkButNotTheAgent(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", Bridged)
	internet := newInternet(r)
	v.Subnets[0].CIDR, v.Subnets[0].InterfaceIP, v.Subnets[0].MTU = cidr("192.0.2.0/24"), ip("192.0.2.100"), 1500
	port := addPort(&v, 0, "192.0.2.101")
	v.AgentPorts = []uint16{8080}
	r.serve(r.ns, 8080)
	r.ensure(v)
	guest := r.guest(v, port)
	for _, ns := range []*os.File{internet, r.ns, guest} {
		r.serve(ns, 80)
	}
	r.connect(guest, "192.0.2.254:80")
	r.connect(r.ns, "192.0.2.101:80")
	r.run(guest, "ip route add 169.254.0.0/16 via 192.0.2.254")
	r.connect(guest, "192.0.2.1:80")
	r.unreachable(guest, "192.0.2.1:8080", "169.254.169.253:80")
	r.onlyLastArrives(guest, internet, "192.0.2.254", 4789, 4790)
}

func TestSecurityGroups(t *testing.T) {
	t.Parallel()
	a, b, v, w := newRig(t), newRig(t), plan("vp", VXLAN, VXLAN), plan("vp", VXLAN, VXLAN)
	internet, anywhere := newInternet(a, b), cidr("0.0.0.0/0")
	v.Peers, v.NAT = []netip.Addr{ip("192.0.2.1"), ip("192.0.2.2")}, ip("169.254.64.1")
	w.Peers = v.Peers
	for _, address := range []string{"10.0.1.10", "10.0.1.11", "10.0.1.12"} {
		addPort(&v, 0, address)
	}
	addPort(&v, 1, "10.0.2.10")
	addPort(&w, 1, "10.0.2.20")
	v.Ports[0].Groups, v.Ports[1].Groups, v.Ports[3].Groups = []string{"db"}, []string{"web"}, []string{"missing", "web"}
	v.Mappings = []Mapping{{Protocol: TCP, Port: 2080, Transit: ip("169.254.64.2"), Guest: v.Ports[1].IP, GuestPort: 80}}
	v.Groups = []Group{
		{Name: "db", Ingress: []GroupRule{{Protocol: TCP, FirstPort: 80, LastPort: 81, Group: "web"}, {Protocol: UDP, FirstPort: 1024, LastPort: 65535, Group: "web"}}},
		{Name: "web", Egress: []GroupRule{{CIDR: anywhere}}, RemoteMembers: []netip.Addr{w.Ports[0].IP},
			Ingress: []GroupRule{{Protocol: TCP, FirstPort: 80, LastPort: 80, CIDR: cidr("192.0.2.0/24")}}},
	}
	a.ensure(v)
	b.ensure(w)
	assert.Empty(t, a.problems(v))
	db, web, plain, routed, remote := a.guest(v, v.Ports[0]), a.guest(v, v.Ports[1]), a.guest(v, v.Ports[2]), a.guest(v, v.Ports[3]), b.guest(w, w.Ports[0])
	for _, ns := range []*os.File{db, web, plain, remote, internet, a.inside(v)} {
		a.serve(ns, 80)
	}
	a.serve(db, 82)
	for _, member := range []*os.File{web, routed, remote} {
		a.connect(member, "10.0.1.10:80")
		a.converse(member, db, v.Ports[0].IP, 4000)
		a.onlyLastArrives(member, db, "10.0.1.10", 1023, 1024)
		a.unreachable(member, "10.0.1.10:82")
	}
	a.unreachable(plain, "10.0.1.10:80", "10.0.1.11:80")
	a.unreachable(db, "10.0.1.12:80", "10.0.2.20:80", "203.0.113.1:80")
	a.connect(db, "169.254.169.254:80")
	a.converse(db, a.inside(v), v.Subnets[0].InterfaceIP, 100)
	a.connect(web, "203.0.113.1:80")
	a.connect(web, "10.0.2.20:80")
	a.connect(internet, "192.0.2.1:2080")

	for _, damage := range []string{"nft delete table ip drover", "nft flush set bridge drover members_web", "nft flush set bridge drover taps_db",
		"nft flush chain bridge drover received", "echo 0 >/proc/sys/" + bridgeCallsIP} {
		a.run(a.inside(v), damage)
		a.unreachable(plain, "10.0.1.10:80")
		assert.NotEmpty(t, a.problems(v), damage)
		require.NoError(t, a.EnsureVPC(v))
	}

	kept, _ := a.connect(web, "10.0.1.12:80")
	cut, _ := a.connect(web, "10.0.1.10:80")
	v.Groups[0].Ingress = nil
	require.NoError(t, a.EnsureVPC(v))
	assert.NoError(t, echo(kept, patience))
	assert.Error(t, echo(cut, silence))
}

func TestTablesHoldAllThatTheAgentAdmits(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	port := addPort(&v, 0, "10.0.1.10")
	for i := range uint16(128) {
		g := Group{Name: fmt.Sprintf("%063d", i)}
		for j := range uint16(8) {
			g.Ingress = append(g.Ingress, GroupRule{Protocol: TCP, FirstPort: 1 + j, LastPort: 100 + i, Group: g.Name})
		}
		v.Groups = append(v.Groups, g)
	}
	for i := range byte(200) {
		v.Mappings = append(v.Mappings, Mapping{Protocol: TCP, Port: 2000 + uint16(i), Transit: netip.AddrFrom4([4]byte{169, 254, 65, i}), Guest: port.IP, GuestPort: 80})
	}
	require.NoError(t, r.EnsureOutside(v))
	assert.Empty(t, append(r.CheckVPC(v), r.CheckOutside(v)...))
}

func TestAHostThatForwardsOnOneLinkIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	r, v := newRig(t), plan("vp", VXLAN)
	newInternet(r)
	r.run(r.ns, "echo 1 >/proc/sys/net/ipv4/conf/lan/forwarding")
	before := r.hostState()
	v.NAT = ip("169.254.64.1")
	assert.ErrorContains(t, r.EnsureOutside(v), "interface lan forwards")
	require.NoError(t, r.RemoveVPC(v))
	assert.Equal(t, before, r.hostState())
}
