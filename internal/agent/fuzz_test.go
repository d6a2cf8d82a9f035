package agent

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
)

func FuzzRequestFields(f *testing.F) {
	for _, seed := range []string{"10.20.0.0/16", " 192.0.2.7", "fd00::1%eth0", "8000-8080", "$6$salt$hash", "c2VjcmV0", "ssh-ed25519 AAAA"} {
		f.Add(seed, 2222)
	}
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
