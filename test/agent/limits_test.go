package agent

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/link"
	"drover/internal/host/netns"
	"drover/internal/testenv"
	"drover/test/rig"
)

func TestRequestsAreBoundedInSize(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient)
	h.Network("a")
	const mebibyte = 1 << 20

	vpc := `{"name":"vp-b","cidr":"10.0.0.0/8"}`
	status, reply := h.Request("POST", "/vpcs", vpc+strings.Repeat(" ", 4*mebibyte+1-len(vpc)))
	require.Equal(t, http.StatusRequestEntityTooLarge, status, reply)
	status, reply = h.Request("POST", "/vpcs", vpc+strings.Repeat(" ", 4*mebibyte-len(vpc)))
	require.Equal(t, http.StatusAccepted, status, reply)

	for want, exceed := range map[string]func(*host.VMRequest){
		"metadata.user_data has 1048577 bytes": func(vm *host.VMRequest) { *vm = withUserData(*vm, strings.Repeat("x", mebibyte+1)) },
		"at most 16384 bytes":                  func(vm *host.VMRequest) { vm.Metadata.SSHKey = strings.Repeat("k", 16<<10+1) },
		"the limit is 262144":                  func(vm *host.VMRequest) { vm.Labels = map[string]string{"a": strings.Repeat("x", 256<<10)} },
		"cpus must be from 1 to 255":           func(vm *host.VMRequest) { vm.CPUs = 256 },
		"at most 27 interfaces":                func(vm *host.VMRequest) { vm.Interfaces = make([]host.Interface, 28) },
		"26 disks":                             func(vm *host.VMRequest) { vm.Storage = make([]host.Disk, 27) },
		"size_gib must be from 1 to 65536":     func(vm *host.VMRequest) { vm.Storage[0].SizeGiB = 65537 },
		"allowed_sources has 17 entries":       func(vm *host.VMRequest) { vm.Interfaces[0].AllowedSources = make([]string, 17) },
	} {
		over := rig.BlankVM("vm", "sn-a")
		exceed(&over)
		_, err := h.VMs().Create(h.Context(), over)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, http.StatusBadRequest, host.StatusOf(err), want)
	}
	made := rig.Make(h, h.VMs(), withUserData(rig.BlankVM("vm", "sn-a"), strings.Repeat("x", mebibyte)))
	require.Equal(t, fmt.Sprintln(mebibyte), h.Sh("wc -c <"+h.Path("run/metadata/vm/user-data")))
	require.Equal(t, http.StatusRequestEntityTooLarge, host.StatusOf(h.WriteFile(h.Context(), made.Ref(), "/f", "0600", make([]byte, 4*mebibyte+1))))
	_, err := h.Exec(h.Context(), made.Ref(), host.ExecRequest{Argv: []string{"true"}, TimeoutSeconds: 3601})
	require.ErrorContains(t, err, "from 1 to 3600")
}

func TestConnectionsAndHeadersAreBounded(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	ask := func(header string) net.Conn {
		conn, err := h.Dial(t.Context(), "tcp", strings.TrimPrefix(h.URL, "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = fmt.Fprintf(conn, "GET /healthz HTTP/1.1\r\nHost: agent\r\nX: %s\r\n\r\n", header)
		require.NoError(t, err)
		return conn
	}
	status := func(conn net.Conn, patience time.Duration) string {
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
		line, _ := bufio.NewReader(conn).ReadString('\n')
		return line
	}
	var held net.Conn
	for range 1024 {
		held = ask("")
		require.Contains(t, status(held, rig.Patience), "200")
	}
	waiting := ask(strings.Repeat("x", 36<<10))
	require.Empty(t, status(waiting, 500*time.Millisecond))
	held.Close()
	require.Contains(t, status(waiting, rig.Patience), "431")
}

// wire is the tap of a stopped VM, on which the test speaks as its guest would.
type wire struct {
	*testing.T
	tap *os.File
	mac net.HardwareAddr
}

func takeWire(t *testing.T, h *rig.Host, name string) wire {
	vm := rig.Make(h, h.VMs(), rig.BlankVM(name, "sn-a"))
	_, err := h.Power(h.Context(), vm.Ref(), host.Stop, true)
	require.NoError(t, err)
	rig.Await(h, h.VMs(), name, host.Stopped)
	ns, err := netns.Open(h.Path("netns"), "vp-a")
	require.NoError(t, err)
	defer ns.Close()
	links, err := link.Open(ns)
	require.NoError(t, err)
	defer links.Close()
	w := wire{T: t}
	w.tap, err = links.OpenTap(vm.Interfaces[0].Tap)
	require.NoError(t, err)
	t.Cleanup(func() { w.tap.Close() })
	w.mac, err = net.ParseMAC(vm.Interfaces[0].MAC)
	require.NoError(t, err)
	return w
}

func (w wire) send(modifiers ...dhcpv4.Modifier) {
	message, err := dhcpv4.NewDiscovery(w.mac, modifiers...)
	require.NoError(w, err)
	// From 0.0.0.0:68 to 255.255.255.255:67. The fixed length gives the header a fixed checksum.
	const length = 20 + 8 + 400
	packet := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255, 0, 68, 0, 67, 0, 0, 0, 0}, make([]byte, 400))
	binary.BigEndian.PutUint16(packet[2:], length)
	binary.BigEndian.PutUint16(packet[10:], ^uint16(0x4500+length+0x4011))
	binary.BigEndian.PutUint16(packet[24:], length-20)
	copy(packet[28:], message.ToBytes())
	_, err = w.tap.Write(slices.Concat(make([]byte, link.VnetHeaderSize), []byte{255, 255, 255, 255, 255, 255}, w.mac, []byte{8, 0}, packet))
	require.NoError(w, err)
}

// awaitReply also counts the replies to other guests that came first, since they are broadcast.
func (w wire) awaitReply() (reply *dhcpv4.DHCPv4, toOthers int) {
	require.NoError(w, w.tap.SetReadDeadline(time.Now().Add(rig.Patience)))
	for frame := make([]byte, 2048); ; {
		n, err := w.tap.Read(frame)
		require.NoError(w, err)
		if reply, err = dhcpv4.FromBytes(frame[min(n, link.VnetHeaderSize+14+20+8):n]); err != nil {
			continue
		}
		if slices.Equal(reply.ClientHWAddr, w.mac) {
			return reply, toOthers
		}
		toOthers++
	}
}

func TestAGuestThatFloodsDHCPIsLimitedAndItsNeighbourServed(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "dnsmasq")
	for _, backend := range []string{"two", "dnsmasq"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, watchful+"dhcp: {backend: "+backend+"}")
			h.Network("a")
			loud, quiet := takeWire(t, h, "loud"), takeWire(t, h, "quiet")
			began := time.Now()
			// Unlimited, each round would overflow the server's socket.
			flood := func() {
				for range 2000 {
					loud.send()
				}
			}
			flood()
			quiet.send()
			offer, first := quiet.awaitReply()
			flood()
			quiet.send(dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest), dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(offer.YourIPAddr)))
			ack, second := quiet.awaitReply()

			require.Equal(t, "ACK 10.20.1.3", fmt.Sprint(ack.MessageType(), " ", ack.YourIPAddr))
			require.GreaterOrEqual(t, first+second, 50)
			require.LessOrEqual(t, float64(first+second), 51+10*time.Since(began).Seconds())
			awaitPatrols(t, h, 2)
			require.NotContains(t, h.Log(), "inconsistency")
		})
	}
}
