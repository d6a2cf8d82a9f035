package hosts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/provider"
)

const oneImage = "images: {node: {source: /images/node.qcow2}}\n"

func load(t *testing.T, content string) (File, error) {
	path := filepath.Join(t.TempDir(), "hosts.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return Load(path)
}

func TestOneAgentNeedsNextToNothing(t *testing.T) {
	file, err := load(t, oneImage+"agents: [{url: 'https://host1:8080/', token_file: token}]")
	require.NoError(t, err)
	require.Equal(t, []string{"host1"}, file.Zones())
	require.True(t, filepath.IsAbs(file.Agents[0].TokenFile))
	a := &agent{Agent: file.Agents[0]}
	first, err := (&Backend{file: file, agents: []*agent{a}}).freeAddress(a)
	require.NoError(t, err)
	require.Equal(t, "10.77.0.2", first.String())
}

func TestBadFilesAreRefusedWithTheFix(t *testing.T) {
	const first = "agents:\n- {url: 'https://192.0.2.1', addresses: 10.77.0.0/24}\n"
	for want, content := range map[string]string{
		"agents must list":              "",
		"in the clear":                  "agents: [{url: 'http://192.0.2.1', token_file: t}]",
		"no user or query":              "agents: [{url: 'https://me:secret@host1'}]",
		"go together":                   "agents: [{url: 'https://host1', cert_file: c}]",
		`zone "a/b"`:                    "agents: [{zone: a/b}]",
		`did you mean "token_file"`:     "agents: [{tokenfile: t}]",
		"is not a range":                "agents: [{addresses: 10.77.0.9-10.77.0.1}]",
		"not within network.cidr":       "agents: [{addresses: 10.78.0.0/24}]",
		"addresses: 10.77.1.0-10.77.1.": first + "- {url: 'https://192.0.2.2'}",
		"share addresses":               first + "- {url: 'https://192.0.2.2', addresses: 10.77.0.255-10.77.1.9}",
		"share the zone":                first + "- {url: 'https://192.0.2.1:81', addresses: 10.77.1.0/24}",
		"underlay must be the IP":       first + "- {url: 'https://host2', addresses: 10.77.1.0/24}",
		"IPv4 for all":                  first + "- {zone: b, url: 'https://[2001:db8::1]', addresses: 10.77.1.0/24}",
		"must be vxlan or bridge":       first + "network: {mode: nat}",
		"required in bridge mode":       first + "network: {mode: bridge}",
		"must be an IPv4 network":       first + "network: {cidr: 10.77.0.1/16}",
		"addresses is required":         "agents: [{}]\nnetwork: {mode: bridge, cidr: 10.0.0.0/24, interface_ip: 10.0.0.2}",
	} {
		_, err := load(t, oneImage+content)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
	_, err := load(t, first+"images: {node: {source: 'https://example.com/node'}}")
	require.ErrorContains(t, err, "sha256 is required")
}

func TestInstanceTypesNameImages(t *testing.T) {
	file, err := load(t, "agents: [{}]\nimages: {old: {source: /old}, new: {source: /new, sha256: "+strings.Repeat("AB", 32)+"}}")
	require.NoError(t, err)
	image, _, err := file.imageOf(provider.InstanceType{Image: "new"})
	require.NoError(t, err)
	require.Equal(t, "new-abababababab", image.Name)
	_, _, err = file.imageOf(provider.InstanceType{})
	require.ErrorContains(t, err, "needs an image")
	_, _, err = file.imageOf(provider.InstanceType{Image: "neww"})
	require.ErrorContains(t, err, `did you mean "new"`)
}

func TestVMNamesAreHostNamesAndNeverRepeat(t *testing.T) {
	seen := map[string]bool{}
	for _, kind := range []string{"pve.small", "PVE_small", "🐑", strings.Repeat("a-", 64)} {
		for _, createdBy := range []string{"op-1", "op-2"} {
			name := vmName(&provider.Operation{Type: provider.InstanceType{Name: kind}, VM: provider.VM{MachineID: kind, CreatedBy: createdBy}}, "abcd2345")
			require.Regexp(t, `^[a-z][a-z0-9-]{0,61}[a-z0-9]$`, name)
			require.Equal(t, "abcd2345", vpcIDIn(name))
			require.False(t, seen[name])
			seen[name] = true
		}
	}
}
