package rig

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
	"drover/internal/pve/sim/guest"
	"drover/internal/pve/sim/scripted"
)

// Sim is a simulated Proxmox cluster with scripted guests.
type Sim struct {
	*sim.Cluster
	// Flags point a provider at it, with the least-privilege token.
	Flags []string
}

// StartSim starts a cluster that lasts until the test ends.
func StartSim(t testing.TB, config sim.Config) Sim {
	config.NewGuest = func(int) guest.Guest { return scripted.New() }
	cluster, err := sim.Start(config)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return Sim{cluster, []string{
		"--proxmox-api-url", strings.Join(cluster.URLs(), ","),
		"--proxmox-ca-file", WriteFile(t, "ca.pem", string(cluster.CAPEM())),
		"--proxmox-token-id", cluster.Token().ID,
		"--proxmox-token-file", WriteFile(t, "token", cluster.Token().Secret+"\n"),
		"--proxmox-pool", cluster.Pool(),
		"--nodes", strings.Join(cluster.Nodes(), ","),
	}}
}

// StartProvider starts a provider on this cluster.
func (s Sim) StartProvider(t testing.TB, moreFlags ...string) *Provider {
	return StartProvider(t, slices.Concat(s.Flags, moreFlags)...)
}
