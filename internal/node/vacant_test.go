package node

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVacantOnlyWithNoSignOfANode(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"dash", "busybox"} {
		g, config := newConfined(t, shell), DefaultConfig()
		vacant := func() bool {
			vacant, err := config.Vacant(t.Context(), g)
			require.NoError(t, err)
			return vacant
		}
		sh(t, g, "mkdir -p proc/7 etc/kubernetes var/lib/kubelet/pods run/drover-node/op/hook.boot-1; echo sshd >proc/7/comm")
		require.True(t, vacant())
		for file, content := range map[string]string{
			"etc/kubernetes/bootstrap-kubelet.conf": "x",
			"var/lib/kubelet/pods/1":                "x",
			"proc/7/comm":                           "containerd-shim",
			"run/drover-node/op/hook.boot-1/pid":    "$PPID",
		} {
			sh(t, g, "echo "+content+" >"+file)
			require.False(t, vacant(), file)
			sh(t, g, "rm "+file)
		}
		sh(t, g, "echo join >run/bigfleet-bootstrap")
		require.True(t, vacant(), "our own hook has ended")
		sh(t, g, "rm -r run/drover-node/op")
		require.False(t, vacant(), "somebody else's may be running")
		sh(t, g, "rm run/bigfleet-bootstrap")
		config.ReadyCommand = "true"
		require.False(t, vacant())
	}
}
