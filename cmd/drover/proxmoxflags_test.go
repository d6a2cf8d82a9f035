package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/node"
	"drover/internal/pve/sim"
)

func TestProxmoxFlagsTakeListsAsPeopleTypeThem(t *testing.T) {
	cluster, err := sim.Start(sim.Config{})
	require.NoError(t, err)
	defer cluster.Close()
	require.NoError(t, cluster.SetNodeDown("pve1", true))

	var f proxmoxFlags
	flags := pflag.NewFlagSet("provider", pflag.ContinueOnError)
	f.register(flags)
	require.NoError(t, flags.Parse([]string{
		"--proxmox-api-url", cluster.URLs()[0] + " , " + strings.TrimSuffix(cluster.URLs()[1], "/api2/json") + ",",
		"--proxmox-tls-fingerprint", strings.ToLower(strings.Join(cluster.Fingerprints(), ", ")),
		"--proxmox-token-id", cluster.Token().ID,
		"--proxmox-token-secret", cluster.Token().Secret,
		"--proxmox-pool", cluster.Pool() + " ",
	}))
	backend, err := f.backend("lab", node.DefaultConfig(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer backend.Close()
	assert.NoError(t, backend.Check(t.Context(), nil))

	require.NoError(t, flags.Set("proxmox-parallel-clones", "0"))
	_, err = f.backend("lab", node.DefaultConfig(), nil)
	assert.ErrorContains(t, err, "--proxmox-parallel-clones must be positive")
}
