package hosts

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFile(f *testing.F) {
	const images = "images: {node: {source: /node.qcow2}}\n"
	f.Add(images + "agents: [{}]")
	f.Add(images + "network: {cidr: 10.77.0.0/16}\nagents: [{url: 'https://192.0.2.1', addresses: 10.77.1.0/24}, {url: 'https://192.0.2.2', addresses: 10.77.2.1-10.77.2.9}]")
	path := filepath.Join(f.TempDir(), "hosts.yaml")
	f.Fuzz(func(t *testing.T, content string) {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		file, err := Load(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for _, a := range file.Agents {
			require.True(t, file.Network.CIDR.Contains(a.Addresses.First) && file.Network.CIDR.Contains(a.Addresses.Last), a.Addresses)
		}
	})
}
