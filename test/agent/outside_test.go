package agent

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/internal/testenv"
	"drover/test/rig"
)

// joinInternet gives the host 192.0.2.1, and a gateway whose port 80 tells callers their address.
// A name server on the host's loopback gives that gateway for every name.
func joinInternet(t *testing.T, h *rig.Host) *os.File {
	internet := testenv.Namespace(t, t.TempDir(), "internet")
	h.Sh(fmt.Sprintf(`echo 0 >/proc/sys/net/ipv4/ip_forward; ip link add wan up type veth peer eth0 netns /proc/%d/fd/%d
		ip address add 192.0.2.1/24 dev wan; ip route add default via 192.0.2.254`, os.Getpid(), internet.Fd()))
	rig.ShIn(t, internet, "ip link set eth0 up; ip address add 192.0.2.254/24 dev eth0")
	var web net.Listener
	var names net.PacketConn
	require.NoError(t, netns.Do(internet, func() (err error) { web, err = net.Listen("tcp4", ":80"); return err }))
	require.NoError(t, netns.Do(h.Namespace, func() (err error) { names, err = net.ListenPacket("udp4", "127.0.0.53:53"); return err }))
	t.Cleanup(func() { web.Close(); names.Close() })
	go func() {
		_ = http.Serve(web, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller, _, _ := net.SplitHostPort(r.RemoteAddr)
			fmt.Fprint(w, caller)
		}))
	}()
	go func() {
		_ = dns.ActivateAndServe(nil, names, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			if question := query.Question[0]; question.Qtype == dns.TypeA {
				record, _ := dns.NewRR(question.Name + " A 192.0.2.254")
				reply.Answer = append(reply.Answer, record)
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	return internet
}

func awaitGreeting(t *testing.T, from *os.File, address string, want bool) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("a greeting from ", address, " to be ", want), func() (bool, string) {
		var conn net.Conn
		if err := netns.Do(from, func() (err error) { conn, err = net.DialTimeout("tcp4", address, time.Second); return err }); err != nil {
			return !want, err.Error()
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		greeting, _ := io.ReadAll(conn)
		return want && string(greeting) == "hello\n", string(greeting)
	})
}

func TestAGuestAndTheOutside(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t)
	internet := joinInternet(t, h)
	const hostState = "nft list ruleset; ip rule; ip -4 -o address; cat /proc/sys/net/ipv4/ip_forward"
	before := h.Sh(hostState)
	h.Config, h.API = "dns: {upstreams: [127.0.0.53]}\nwatchdog: {interval_seconds: 2}", "{address: 0.0.0.0, port: 8080, auth: none}"
	start := func() { h.Start(); h.URL = "http://127.0.0.1:8080" }
	start()
	rig.Make(h, h.VPCs(), host.VPCRequest{Name: "vp-shop", CIDR: "10.20.0.0/16", DNS: true})
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-shop", VPC: "vp-shop", CIDR: "10.20.1.0/24"})
	rig.Make(h, h.SecurityGroups(), host.SecurityGroupRequest{Name: "web", VPC: "vp-shop"})
	vm := h.TinyVM("front", "sn-shop", "10.20.1.10")
	vm.Interfaces[0].SecurityGroups = []string{"web"}
	rig.Make(h, h.VMs(), vm)
	require.Equal(t, before, h.Sh(hostState))

	_, err := h.ChangeVPC(h.Context(), host.Ref{Name: "vp-shop"}, host.VPCChange{NAT: new(true), Hosts: &map[string]string{"far": "10.20.1.77"}})
	require.NoError(t, err)
	const whoAmI = "timeout 10 wget -qO- http://www.example.org/"
	require.Equal(t, "192.0.2.1", h.InGuest("front", whoAmI))
	h.InGuest("front", "grep -x 'search vp-shop.internal' /etc/resolv.conf && nslookup far.vp-shop.internal | grep 10.20.1.77")
	require.NotZero(t, h.TryInGuest("front", "timeout 2 wget -qO- http://192.0.2.1:8080/vms").ExitCode)

	h.InGuest("front", "(while :; do nc -l -p 7000 -e echo hello; done) >/dev/null 2>&1 &")
	rig.Make(h, h.PortForwards(), host.PortForwardRequest{Name: "hello", VM: "front", HostPort: 2700, Port: 7000})
	awaitGreeting(t, internet, "192.0.2.1:2700", false)
	_, err = h.ChangeSecurityGroup(h.Context(), host.Ref{Name: "web"}, host.SecurityGroupChange{
		Ingress: &[]host.SecurityRule{{Protocol: "tcp", Ports: "7000-7001", CIDR: "192.0.2.0/24"}},
	})
	require.NoError(t, err)
	awaitGreeting(t, internet, "192.0.2.1:2700", true)
	rig.Make(h, h.FloatingIPs(), host.FloatingIPRequest{Name: "public", VM: "front", IP: "192.0.2.40"})
	require.Equal(t, "192.0.2.40", h.InGuest("front", whoAmI))
	requireOutsideRefusals(t, h)

	h.Kill()
	awaitGreeting(t, internet, "192.0.2.40:7000", true)
	rules := h.ShInVPC("vp-shop", "nft -a list ruleset")
	start()
	require.Equal(t, rules, h.ShInVPC("vp-shop", "nft -a list ruleset"), "a restart rewrites nothing")
	h.Sh("nft flush ruleset")
	awaitGreeting(t, internet, "192.0.2.1:2700", true)

	status, reply := h.Request("PATCH", "/security-groups/web", `{"ingress":[]}`)
	require.Equal(t, http.StatusAccepted, status, reply)
	awaitGreeting(t, internet, "192.0.2.40:7000", false)
	status, reply = h.Request("PATCH", "/vms/front", `{"security_groups":{"10.20.1.10":[]}}`)
	require.Equal(t, http.StatusOK, status, reply)
	awaitGreeting(t, internet, "192.0.2.40:7000", true)

	rig.Unmake(h, h.SecurityGroups(), "web")
	rig.Unmake(h, h.VMs(), "front")
	for _, path := range []string{"/port-forwards", "/floating-ips"} {
		_, reply := h.Request("GET", path, "")
		require.JSONEq(t, "[]", reply)
	}
	rig.Unmake(h, h.Subnets(), "sn-shop")
	rig.Unmake(h, h.VPCs(), "vp-shop")
	require.Equal(t, before, h.Sh(hostState))
	require.NotContains(t, h.Sh("ip link"), "drvnat")
	require.Empty(t, h.Children())
}

func requireOutsideRefusals(t *testing.T, h *rig.Host) {
	rule := func(fields string) string { return `{"name":"x","vpc":"vp-shop","ingress":[{` + fields + `}]}` }
	for _, c := range []struct {
		method, path, body string
		status             int
		cause              string
	}{
		{"POST", "/port-forwards", `{"name":"x","vm":"front","host_port":2700,"host_ip":"192.0.2.1"}`, 409, "in use by port-forward"},
		{"POST", "/port-forwards", `{"name":"x","vm":"front","host_port":8080}`, 409, "a program on this host"},
		{"POST", "/port-forwards", `{"name":"x","vm":"front","host_port":4789,"protocol":"udp"}`, 400, "tunnels"},
		{"POST", "/port-forwards", `{"name":"x","vm":"front","host_port":65616}`, 400, "from 1 to 65535"},
		{"POST", "/port-forwards", `{"name":"x","vm":"front","host_port":80,"host_ip":"192.0.2.9"}`, 422, "not an address of this host"},
		{"POST", "/port-forwards", `{"name":"x","vm":"nobody","host_port":80}`, 422, "not found"},
		{"POST", "/floating-ips", `{"name":"x","vm":"front","ip":"192.0.2.41"}`, 409, "already has"},
		{"POST", "/floating-ips", `{"name":"x","vm":"front","ip":"169.254.169.254"}`, 400, "reserved"},
		{"POST", "/security-groups", rule(`"protocol":"tcp","ports":"22"`), 400, "either cidr or group"},
		{"POST", "/security-groups", rule(`"protocol":"tcp","ports":"9-1","group":"web"`), 400, "ingress[0].ports"},
		{"POST", "/security-groups", rule(`"protocol":"icmp","ports":"1","group":"web"`), 400, "only for tcp and udp"},
		{"POST", "/security-groups", rule(`"protocol":"any","group":"nobody"`), 422, "not found"},
		{"DELETE", "/security-groups/web", "", 409, "attached to vm"},
		{"PATCH", "/vms/front", `{"security_groups":{"10.20.1.11":[]}}`, 422, "no interface"},
		{"PATCH", "/vpcs/vp-shop", `{"hosts":{"a b":"10.20.1.9"}}`, 400, "not a host name"},
	} {
		status, reply := h.Request(c.method, c.path, c.body)
		assert.Equal(t, c.status, status, c.body)
		assert.Contains(t, reply, c.cause)
	}
}
