package proxmox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve/sim"
)

func TestReusedVMIDIsNeverTouched(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.RemoveVM(100))
		r.addStranger(100, "pve1", r.Pool())

		assert.ErrorIs(t, r.EnsureRunning(r.ctx, r.on(vm)), backend.ErrGone)
		assert.ErrorIs(t, r.Configure(r.ctx, r.on(vm)), backend.ErrGone)
		assert.ErrorIs(t, r.Drain(r.ctx, r.on(vm)), backend.ErrGone)
		assert.Equal(t, provider.Inventory{Gone: []provider.VM{vm}}, r.describe(vm))
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
	})
}

func TestLaterVMOfTheSameMachineIsNotDeleted(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		earlier := r.create("pve1")
		earlier.CreatedBy = "op-0"
		r.must(r.DeleteVM(r.ctx, r.on(earlier)))
		assert.True(t, r.live(earlier).Running)
	})
}

func TestVMIDReusedBetweenStopAndDestroyIsNotDestroyed(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		op := r.on(r.create("pve1"))
		op.Persist = func(provider.Progress) error {
			r.must(r.RemoveVM(100))
			r.addStranger(100, "pve1", r.Pool())
			return nil
		}
		r.must(r.DeleteVM(r.ctx, op))
		assert.Len(t, r.VMs(), 1)
	})
}

func TestInvisibleIsNotGone(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.SetPool(100, ""))
		assert.Zero(t, r.describe(vm))
		assert.ErrorIs(t, r.Drain(r.ctx, r.on(vm)), errHidden)
		assert.ErrorIs(t, r.DeleteVM(r.ctx, r.on(vm)), errHidden)

		r.must(r.RemoveVM(100))
		assert.Equal(t, []provider.VM{vm}, r.describe(vm).Gone)
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
	})
}

func TestOwnDestroyCountsThoughItsReplyIsLostAndTheVMIDReused(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.Inject(sim.Fault{Match: sim.Match{Method: "DELETE"}, Status: 596, After: true, Hook: func(sim.Request) {
			assert.Eventually(t, func() bool { return r.AddVM(sim.VM{VMID: 100}) == nil }, patience, time.Millisecond)
		}})
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
		assert.Len(t, r.Requests(sim.Match{Method: "DELETE"}), 1)
	})
}

func TestVMWithItsMarkerErasedIsNeitherGoneNorDestroyed(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.SetConfig(100, "description", "do not reboot"))
		assert.Zero(t, r.describe(vm))
		assert.ErrorContains(t, r.DeleteVM(r.ctx, r.on(vm)), "machine_id="+vm.MachineID)
		assert.True(t, r.live(vm).Running)
	})
}

func TestDeleteOutlastsFailedStopAndDestroyTasks(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		release, err := r.HoldVMLock(100)
		r.must(err)
		destroy := r.InjectTask(sim.TaskFault{Type: "qmdestroy", Schedule: once(), Error: "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"})
		wait, _ := r.begin(r.DeleteVM, r.on(vm))
		r.untilLogged("task qmstop on pve1 failed")
		assert.Empty(t, r.Requests(sim.Match{Method: "DELETE"}))
		release()
		r.must(wait())
		assert.Equal(t, 1, destroy.Hits())
		r.requireNothingLeft()
	})
}

func TestFailedDestroyIsAnError(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.InjectTask(sim.TaskFault{Type: "qmdestroy", Error: "storage is read-only"})
		assert.ErrorContains(t, r.DeleteVM(r.ctx, r.on(vm)), "storage is read-only")
	})
}

func TestDiskThatADestroyLeftIsReported(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		release, err := r.HoldStorageLock(sim.SharedStorage, "")
		r.must(err)
		defer release()
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
		require.NotEmpty(t, r.Volumes())
		for _, volume := range r.Volumes() {
			assert.Contains(t, r.logs.String(), "pvesm free "+volume.ID)
		}
	})
}

func TestHAManagedVMIsStartedAndDeleted(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.SetLatencies(func(l *sim.Latencies) { l.HA = 300 * time.Millisecond })
		r.must(r.SetRunning(100, false))
		r.must(r.SetHA(100, true))
		r.must(r.EnsureRunning(r.ctx, r.on(vm)))
		assert.True(t, r.live(vm).Running)

		r.must(r.DeleteVM(r.ctx, r.on(vm)))
		assert.Len(t, r.Requests(sim.Match{Method: "DELETE"}), 1, "the destroy waits for the stop")
		r.requireNothingLeft()
	})
}

func TestProtectionIsRemovedOnlyWhereItMayBeInherited(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		own, adopted := r.create("pve1"), r.addBigFleetVM(200, "lab", r.Pool())
		r.must(r.SetConfig(100, "protection", "1"))
		r.must(r.SetConfig(200, "protection", "1"))

		assert.ErrorContains(t, r.DeleteVM(r.ctx, r.on(own)), "qm set 100 --protection 0")
		assert.True(t, r.live(own).Running)

		r.must(r.EnsureRunning(r.ctx, r.on(adopted)))
		r.must(r.Drain(r.ctx, r.on(adopted)))
		r.must(r.DeleteVM(r.ctx, r.on(adopted)))
		assert.Len(t, r.VMs(), 1)
	})
}

func TestVMOnADeadNodeIsNotDeleted(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve3")
		r.must(r.SetNodeDown("pve3", true))
		_, interrupt := r.begin(r.DeleteVM, r.on(vm))
		r.untilLogged("595")
		assert.ErrorContains(t, interrupt(), "595 No route to host")
	})
}
