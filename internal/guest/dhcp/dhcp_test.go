package dhcp

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	subnetJSON = `{"network":"10.20.1.0/24","interface_ip":"10.20.1.1","vpc_route":"10.20.0.0/16","default_gateway":"10.20.1.254"}`
	setSubnet  = `{"verb":"set-subnet","subnet":` + subnetJSON + `}`
	setHost    = `{"verb":"set-host","host":{"mac":"00:22:33:00:00:0A","ip":"10.20.1.10","vm":"i-cart","default_route":true}}`
	probe      = `{"verb":"probe","mac":"00:22:33:00:00:0A"}`
	done       = `{"ok":true,"served":false}`
)

func newTable() *Table { return NewTable(func(State) error { return nil }) }

func converse(table *Table, lines ...string) []string {
	var out bytes.Buffer
	table.Control(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(strings.Join(lines, "\n")), &out})
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' })
}

func TestVerbs(t *testing.T) {
	state := `{"subnet":` + subnetJSON + `,"hosts":[{"mac":"00:22:33:00:00:0a","ip":"10.20.1.10","vm":"i-cart","default_route":true}]}`
	assert.Equal(t, []string{
		done, done, done,
		fmt.Sprintf(`{"ok":true,"state":%s,"digest":"%x","served":false}`, state, sha256.Sum256([]byte(state))),
		`{"ok":true,"lease":{"mac":"00:22:33:00:00:0a","ip":"10.20.1.10","netmask":"255.255.255.0","router":"10.20.1.254",` +
			`"dns":["1.1.1.1","8.8.8.8"],"routes":["169.254.169.254/32 via 10.20.1.1","10.20.0.0/16 via 10.20.1.1",` +
			`"0.0.0.0/0 via 10.20.1.254"],"lease_seconds":43200,"hostname":"i-cart"},"served":true}`,
		done, done,
	}, converse(newTable(), setHost, setHost, "", " ", setSubnet, `{"verb":"get-state"}`, probe, `{"verb":"del-host","mac":"00-22-33-00-00-0a"}`, probe))
}

func TestARefusalKeepsTheConnection(t *testing.T) {
	for line, want := range map[string]string{
		`{`:                             "malformed request: ",
		strings.Repeat("x", 3*maxLine):  "malformed request: longer than",
		`{"verb":"v"}`:                  `unknown verb \"v\"`,
		`{"verb":"del-host","mac":"m"}`: `invalid mac \"m\": `,
		`{"verb":"set-subnet"}`:         "set-subnet requires a subnet",
		`{"verb":"set-host"}`:           "set-host requires a host",
		probe:                           "subnet is not configured",
		`{"verb":"set-subnet","subnet":{"network":"fd00::/64"}}`: "invalid network",
		`{"verb":"set-host","host":{"mac":"00:22:33:00:00:0A"}}`: "invalid ip",
	} {
		answers := converse(newTable(), line, setHost)
		require.Len(t, answers, 2)
		assert.Contains(t, answers[0], `{"ok":false,"error":"`+want)
		assert.Equal(t, done, answers[1])
	}
}

func TestAChangeThatIsNotSavedIsNotServed(t *testing.T) {
	table := NewTable(func(State) error { return errors.New("disk full") })
	assert.Contains(t, converse(table, setHost)[0], "disk full")
	assert.Empty(t, table.State().Hosts)
}

func TestOnlyDiscoverAndRequestForUsAreAnswered(t *testing.T) {
	table := newTable()
	converse(table, setSubnet, setHost)
	subnet := table.State().Subnet
	answer := func(kind dhcpv4.MessageType, with dhcpv4.Modifier) *dhcpv4.DHCPv4 {
		message, err := dhcpv4.New(dhcpv4.WithMessageType(kind), with)
		require.NoError(t, err)
		if request := parseRequest(message.ToBytes()); request != nil {
			return reply(request, subnet.InterfaceIP, subnet.lease(table.State().Hosts[0]))
		}
		return nil
	}
	elsewhere := net.IPv4(10, 9, 9, 9)
	asking := dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(elsewhere))
	assert.Equal(t, "10.20.1.10", answer(dhcpv4.MessageTypeRequest, asking).YourIPAddr.String())
	assert.Nil(t, answer(dhcpv4.MessageTypeRelease, asking))
	assert.Nil(t, answer(dhcpv4.MessageTypeDiscover, dhcpv4.WithGatewayIP(elsewhere)))
	assert.Nil(t, answer(dhcpv4.MessageTypeRequest, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(elsewhere))))
}

func FuzzControl(f *testing.F) {
	f.Add(setSubnet+"\n"+setHost+"\n"+probe, "1 00:22:33:00:00:0a 10.20.1.10 * *\n")
	f.Fuzz(func(t *testing.T, input, leases string) {
		table := newTable()
		for _, answer := range converse(table, input) {
			var response Response
			require.NoError(t, json.Unmarshal([]byte(answer), &response))
			require.Equal(t, response.OK, response.Error == "")
		}
		state := table.State()
		kept := state.CurrentLeases([]byte(leases))
		require.Equal(t, kept, state.CurrentLeases(kept))
		if state.Subnet != nil {
			added := bytes.TrimPrefix(state.DnsmasqConfig("br0"), []byte(dnsmasqBase))
			require.Regexp(t, `^((interface=br0|dhcp-(range|host|option|option-force)=[\w.,:/"-]+|# .*|)\n)*$`, string(added))
		}
	})
}

func FuzzPacket(f *testing.F) {
	discover, err := dhcpv4.NewDiscovery(net.HardwareAddr{0, 0x22, 0x33, 0, 0, 10})
	require.NoError(f, err)
	f.Add(discover.ToBytes())
	subnet := Subnet{Network: netip.MustParsePrefix("10.0.0.0/24"), InterfaceIP: netip.MustParseAddr("10.0.0.1")}
	lease := subnet.lease(Host{IP: netip.MustParseAddr("10.0.0.9"), DefaultRoute: true})
	f.Fuzz(func(t *testing.T, packet []byte) {
		request := parseRequest(packet)
		if request == nil {
			return
		}
		if out := reply(request, subnet.InterfaceIP, lease); out != nil {
			read, err := dhcpv4.FromBytes(out.ToBytes())
			require.NoError(t, err)
			require.Equal(t, "10.0.0.9", read.YourIPAddr.String())
		}
	})
}
