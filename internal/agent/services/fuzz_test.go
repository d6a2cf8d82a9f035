//go:build linux

package services

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/guest/dhcp"
)

func FuzzSmaps(f *testing.F) {
	const smaps = `00001000-00002000 r-xp 0 fe:00 7   /agent
Rss:         4 kB
Anonymous:   0 kB
00002000-00003000 r--p 0 fe:00 7   /agent
Anonymous:   4 kB
00003000-00004000 rw-p 0 fe:00 7   /agent
Anonymous:   0 kB
00004000-00005000 r-xp 0 fe:00 8   /libc
Anonymous:   0 kB
`
	require.Equal(f, []addressRange{{0x1000, 0x2000}}, unmodifiedIn(smaps, "/agent"))
	f.Add(smaps)
	f.Fuzz(func(t *testing.T, smaps string) {
		for _, r := range unmodifiedIn(smaps, "/agent") {
			require.Less(t, r.start, r.end, "its length would wrap, and cover the heap")
		}
	})
}

func FuzzDnsmasqLog(f *testing.F) {
	f.Add("dnsmasq: started, version 2.90\ndnsmasq-dhcp: DHCPACK started, version\n")
	f.Fuzz(func(t *testing.T, output string) {
		ready, unread := make(chan struct{}), strings.NewReader(output)
		last := copyLog(new(strings.Builder), unread, ready)
		require.Equal(t, strings.Contains(output, "started, version"), isClosed(ready))
		require.NotContains(t, last, "\n")
		require.Zero(t, unread.Len(), "dnsmasq would block on its log")
	})
}

// The helper has no privilege and faces guests, so the agent cannot trust its account of what it serves.
func FuzzServedState(f *testing.F) {
	want, err := dhcp.NewState(
		dhcp.Subnet{Network: netip.MustParsePrefix("10.0.0.0/24"), InterfaceIP: netip.MustParseAddr("10.0.0.1")},
		[]dhcp.Host{{MAC: "00:22:33:00:00:02", IP: netip.MustParseAddr("10.0.0.2"), VM: "web", DefaultRoute: true}})
	require.NoError(f, err)
	f.Add(string(want.JSON()))
	f.Add(`{"lease":{"routes":["10.0.0.0/8 via 10.0.0.1"]}}`)
	f.Fuzz(func(t *testing.T, answer string) {
		var served dhcp.State
		if json.Unmarshal([]byte(answer), new(dhcp.Response)) != nil || json.Unmarshal([]byte(answer), &served) != nil {
			return
		}
		if compareSettings(served.Subnet, *want.Subnet) == nil && compareHosts(served, want) == nil {
			require.Contains(t, served.Hosts, want.Hosts[0])
			require.Equal(t, want.Subnet, served.Subnet)
		}
	})
}
