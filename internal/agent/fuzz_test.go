package agent

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
)

func FuzzRequestFields(f *testing.F) {
	for _, seed := range []string{"10.20.0.0/16", " 192.0.2.7", "fd00::1%eth0", "8000-8080", "02:00:00:00:00:01", "$6$salt$hash", "c2VjcmV0", "ssh-ed25519 AAAA"} {
		f.Add(seed, 2222)
	}
	subnet := netip.MustParsePrefix("192.0.2.0/24")
	f.Fuzz(func(t *testing.T, text string, number int) {
		accepted := func(_ any, err error) bool {
			require.True(t, err == nil || host.StatusOf(err)/100 == http.StatusBadRequest/100, err)
			return err == nil
		}
		if cidr, err := parseGuestCIDR("cidr", text); accepted(cidr, err) {
			require.True(t, cidr.Addr().Is4() && cidr == cidr.Masked())
		}
		if rule, err := parseRule("rule", host.SecurityRule{Protocol: "tcp", Ports: text, Group: "g"}); accepted(rule, err) {
			again, err := parseRule("rule", ruleViews([]ruleSpec{rule})[0])
			require.True(t, err == nil && again == rule)
		}
		if forward, err := parseForward(host.PortForwardRequest{Name: "f", VM: "vm", HostIP: text, HostPort: number}); accepted(forward, err) {
			require.Equal(t, number, int(forward.Port))
		}
		if ip, err := chooseIP("ip", text, subnet, nil); accepted(ip, err) {
			require.True(t, isHostIn(ip, subnet))
		}
		if mac, err := chooseMAC("mac", text, offsetMAC(subnet.Addr(), subnet), nil); accepted(mac, err) {
			require.Len(t, nicSpec{MAC: mac}.hardwareAddr(), 6)
		}
		if accepted(nil, checkName(text)) {
			require.True(t, filepath.IsLocal(text) && filepath.Base(text) == text)
		}
		accepted(parsePeers([]string{text}))
		accepted(parseHosts(map[string]string{text: "10.20.0.9", "a": text}))
		for _, metadata := range []host.Metadata{{UserData: &text}, {Password: text}, {SSHKey: text}} {
			if encoded, err := encodeSecrets(metadata); accepted(encoded, err) {
				var secrets guestSecrets
				require.NoError(t, json.Unmarshal(encoded, &secrets))
				require.NotContains(t, secrets.PasswordHash+secrets.SSHKey, "\n")
			}
		}
	})
}
