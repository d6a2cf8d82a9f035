//go:build linux

package services

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func routes(ack *dhcpv4.DHCPv4) (text []string) {
	for _, route := range ack.ClasslessStaticRoute() {
		text = append(text, fmt.Sprint(route.Dest, " via ", route.Router))
	}
	return text
}

func TestLeaseOptions(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		cart := r.vpc.Guests[0]
		primary, secondary, digits := r.plug(cart.NICs[0]), r.plug(cart.NICs[1]), r.plug(r.vpc.Guests[1].NICs[0])
		r.ensure()

		ack := primary.lease()
		assert.Equal(t, "10.20.1.10 ffffff00 [10.20.1.254] [192.0.2.53] 10.20.1.1 10.20.1.1 12h0m0s i-cart 1450", strings.TrimSpace(fmt.Sprintln(
			ack.YourIPAddr, ack.SubnetMask(), ack.Router(), ack.DNS(), ack.ServerIdentifier(), ack.ServerIPAddr,
			ack.IPAddressLeaseTime(0), ack.HostName(), binary.BigEndian.Uint16(ack.Options.Get(dhcpv4.OptionInterfaceMTU)))))
		assert.Equal(t, []string{"169.254.169.254/32 via 10.20.1.1", "10.20.0.0/16 via 10.20.1.1", "0.0.0.0/0 via 10.20.1.254"}, routes(ack))

		ack = secondary.lease()
		assert.Empty(t, ack.Router())
		assert.Equal(t, []string{"169.254.169.254/32 via 10.20.2.1", "10.20.0.0/16 via 10.20.2.1"}, routes(ack))
		assert.Equal(t, "123", digits.lease().HostName())
	})
}

func TestOnlyTheMACChoosesTheAddress(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		one, other := r.plug(r.vpc.Guests[0].NICs[0]), r.plug(r.vpc.Guests[1].NICs[0])
		r.ensure()
		// This MAC is reserved, but on the other subnet.
		one.send(dhcpv4.MessageTypeDiscover, dhcpv4.WithHwAddr(r.vpc.Guests[0].NICs[1].MAC))
		assert.Len(t, one.repliesUntil(one.send(dhcpv4.MessageTypeDiscover)), 1)

		clone := dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("same machine id")))
		assert.Equal(t, "10.20.1.10", one.lease(clone).YourIPAddr.String())
		assert.Equal(t, "10.20.1.11", other.lease(clone).YourIPAddr.String())
	})
}

func TestAnAddressPassesOnAtOnce(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		r.plug(r.vpc.Guests[0].NICs[0]).lease()
		r.plug(r.vpc.Guests[1].NICs[0]).lease()
		r.vpc.Guests[0] = Guest{Name: "heir", InstanceID: "heir-1", NICs: []NIC{nic("front", 99, "10.20.1.10", true)}}
		r.ensure()
		assert.Equal(t, "instance-id: heir-1\nlocal-hostname: heir\n", r.plug(r.vpc.Guests[0].NICs[0]).boot().get("meta-data"))
		assert.NoDirExists(t, r.config.MetadataDir+"/i-cart")
		if r.dnsmasq != "" {
			assert.NotContains(t, r.read(r.frontFile(".leases")), "00:22:33:00:00:0a")
			assert.Contains(t, r.read(r.frontFile(".leases")), "00:22:33:00:00:0b")
		}
	})
}

func TestControlSocketChangesWhatIsServed(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		assert.JSONEq(t, `{"ok":true,"served":false}`, r.control(`{"verb":"set-host","host":{"mac":"00:22:33:00:00:4D","ip":"10.20.1.77","vm":"x\nlog-dhcp"}}`))
		assert.Contains(t, r.read(r.frontFile(".state")), "10.20.1.77")
		assert.Contains(t, r.control(`{"verb":"get-state"}`), r.read(r.frontFile(".state")))
		assert.Empty(t, r.plug(nic("front", 77, "10.20.1.77", false)).boot().lease().HostName())
		assert.Contains(t, r.control(`{"verb":"set-host","host":{"mac":"00:22:33:00:00:4E","ip":"10.20.1.77"}}`), `"ok":true`)
	})
}

func TestGuestsAreServedWithoutTheAgent(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		big := bytes.Repeat([]byte{0, 0xff, '\r', '\n'}, 1<<18)
		r.vpc.Guests[1].UserData = big
		r.ensure()
		r.Close()
		cart, other := r.plug(r.vpc.Guests[0].NICs[1]).boot(), r.plug(r.vpc.Guests[1].NICs[0]).boot()
		assert.Equal(t, "cart\n\n", cart.get("user-data"))
		assert.Empty(t, cart.get("vendor-data"))
		assert.True(t, other.get("user-data") == string(big))
		assert.Equal(t, "cart\n\n", r.read(r.config.MetadataDir+"/i-cart/user-data"))
	})
}

func TestNothingIsPrivilegedOrPublic(t *testing.T) {
	eachBackend(t, func(t *testing.T, r *rig) {
		r.ensure()
		statuses := r.processes()
		require.Len(t, statuses, map[string]int{BuiltIn: 1, Dnsmasq: 3}[r.config.Backend])
		for _, status := range statuses {
			if _, pid, _ := strings.Cut(status, "\nPid:"); strings.HasPrefix(status, "Name:\tdnsmasq") {
				own, err := inode("/proc/" + strings.Fields(pid)[0] + "/ns/user")
				require.NoError(t, err)
				hosts, _ := inode("/proc/self/ns/user")
				assert.NotEqual(t, hosts, own)
			} else {
				assert.Contains(t, status, "CapPrm:\t0000000000000000")
			}
			assert.Contains(t, status, "NoNewPrivs:\t1")
		}
		require.NoError(t, filepath.Walk(r.config.RunDir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().Type() != fs.ModeSymlink {
				assert.Zero(t, info.Mode()&0o007, path)
			}
			return err
		}))
	})
}

func TestInstanceName(t *testing.T) {
	m, free := &Manager{config: Config{RunDir: "/run/drover"}}, func(string) bool { return false }
	assert.Equal(t, "/run/drover/dhcp/vp-a_br-b-c.sock", m.SocketPath(m.InstanceName("vp-a", "sn-b-c", "id", free)))
	assert.Equal(t, "vp-a_br-plain", m.InstanceName("vp-a", "plain", "id", free))
	assert.Equal(t, "id", m.InstanceName("vp-a", "sn-b", "id", func(name string) bool { return name == "vp-a_br-b" }))
	assert.Equal(t, "id", m.InstanceName(strings.Repeat("v", 63), strings.Repeat("s", 63), "id", free))
}

func TestNewExplainsABadBackend(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := New(Config{Backend: Dnsmasq})
	assert.ErrorContains(t, err, "install it, or set dhcp.backend to two")
	_, err = New(Config{Backend: "kea"})
	assert.ErrorContains(t, err, `unknown dhcp.backend "kea"`)
}

func TestLogIsBounded(t *testing.T) {
	file, err := os.OpenFile(t.TempDir()+"/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer file.Close()
	for i := range 1000 {
		fmt.Fprintf(boundedLog{file}, "%2000d\n", i)
	}
	content, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	assert.LessOrEqual(t, len(content), maxLogSize)
	assert.Equal(t, "999", strings.TrimSpace(lastLine(content)))
}
