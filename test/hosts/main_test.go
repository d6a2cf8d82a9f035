// Package hosts tests the hosts backend against the built `drover-agent`, with real namespaces and real guests.
package hosts

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

const (
	tinyType = "{vcpu: 1, memory_mib: 256}"
	// roomy keeps the size of the machine that runs the tests out of them.
	roomy = "capacity: {memory_mib: 65536}"
)

// noKubernetes is for the tiny guest, which has no kubectl.
var noKubernetes = []string{"--ready-command", "true", "--drain-command", "true"}

func tinyFleet(t *testing.T, configs ...string) *rig.Fleet {
	t.Helper()
	image := testenv.TinyGuest(t)
	f := rig.StartFleet(t, configs...)
	f.AddImage("tiny", image)
	return f
}

func vmsOn(h *rig.Host) []host.VM {
	h.T.Helper()
	vms, err := h.VMs().List(h.Context())
	require.NoError(h.T, err)
	return vms
}
