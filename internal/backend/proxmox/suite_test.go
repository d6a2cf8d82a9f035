package proxmox

import (
	"testing"

	"drover/internal/backend/backendtest"
	"drover/internal/pve/sim"
)

func TestBackendSuite(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.settings.Label = backendtest.Label
		r.restart()
		backendtest.Run(t, r.Backend, small, "pve2")
		r.requireNothingLeft()
	})
}
