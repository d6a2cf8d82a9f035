package node

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExcerpt(t *testing.T) {
	const blob = `kubeadm join cp.example.org:6443 --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification
export DB_PASSWORD='correct horse' KEY_FILE=/etc/kubernetes/pki/ca.key
  client-key-data: opensesame
register 9f86d081884c7d659a2f --join-token malformed
echo "bad token: rejected by node-pool-12"`
	for output, want := range map[string]string{
		`no JWS signature for token ID "abcdef"`:          `no JWS signature for token ID "[redacted]"`,
		"+ join --token zzzzzz.zzzzzzzzzzzzzzzz":          "+ join --token [redacted]",
		"login with correct horse, opensesame, malformed": "login with [redacted], [redacted], [redacted]",
		"9f86d081884c7d659a2f is not 1111aaaa2222bbbb":    "[redacted] is not 1111aaaa2222bbbb",
		"GET https://me:hunter2@host/ Bearer fetched":     "GET https://me:[redacted]@host/ Bearer [redacted]",
		"-----BEGIN EC PRIVATE KEY-----\nMHcC":            "[redacted]",
		"E0102 03:04:05.6 7 memcache.go:265] no\nrefused": "refused",
		"one\n\x1b[1mtwo\x00\n":                           "one [1mtwo",

		"bad token: rejected by node-pool-12":                    "bad token: rejected by node-pool-12",
		"cp.example.org:6443 refused /etc/kubernetes/pki/ca.key": "cp.example.org:6443 refused /etc/kubernetes/pki/ca.key",
		`secrets "x" is forbidden`:                               `secrets "x" is forbidden`,
	} {
		assert.Equal(t, want, excerpt(output, []byte(blob+"\n# secrets")))
	}
	assert.Equal(t, "..."+strings.Repeat("é", 510)+"end", excerpt(strings.Repeat("é", 9000)+"end", nil))
}

func TestSecretCutByTheTailIsDropped(t *testing.T) {
	tail := "789abcdef" + strings.Repeat(" ", jobTailBytes) + "why"
	assert.EqualError(t, jobResult("1\n"+base64.StdEncoding.EncodeToString([]byte(tail)), nil), "guest command exited 1: why")
}
