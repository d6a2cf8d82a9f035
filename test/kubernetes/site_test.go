//go:build linux

package kubernetes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/contract"
	"drover/test/rig"
)

// site is one host with its agent, and a provider that offers two machines of the node image there.
type site struct {
	*rig.Fleet
	provider *rig.Provider
	shard    contract.Shard
	// earlierLogs are those of providers since restarted.
	earlierLogs string
}

func startSite(t *testing.T) *site {
	image := testenv.NodeGuest(t)
	s := &site{Fleet: rig.StartFleet(t, "")}
	s.Bridge()
	// Nothing listens there, so that the guest's look-ups fail at once instead of timing out.
	s.Network = strings.Replace(s.Network, "{", "{dns: ["+s.Address(1)+"], ", 1)
	s.AddImage("node", image)
	s.provider = s.StartProvider("{vcpu: 1, memory_mib: 2048}", 2, "--create-timeout", "20m", "--configure-timeout", "20m")
	s.shard = contract.Shard{T: t, Client: s.provider}
	return s
}

func (s *site) restartProvider(moreFlags ...string) {
	s.earlierLogs += s.provider.Log()
	s.provider.Restart(moreFlags...)
}

// logs is all that the providers and the agent have printed.
func (s *site) logs() string { return s.earlierLogs + s.provider.Log() + s.Hosts["a"].Log() }

// inGuest runs a script in a machine's guest, which must succeed, and returns its output.
func (s *site) inGuest(t *testing.T, id, script string) string {
	t.Helper()
	h, vm := s.Locate(s.shard.Get(id).GetHost().GetRef())
	request := host.ExecRequest{Argv: []string{"/bin/sh", "-ec", script}, TimeoutSeconds: 300}
	var result host.ExecResult
	eventually(t, "the guest agent of "+vm, func() (err error) {
		result, err = h.Exec(t.Context(), host.Ref{Name: vm}, request)
		return err
	})
	require.Zero(t, result.ExitCode, "%+v", result)
	return strings.TrimSpace(result.Stdout)
}
