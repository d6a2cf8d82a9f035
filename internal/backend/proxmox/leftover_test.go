package proxmox

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

const diskSearch = "`pvesm list STORAGE --vmid 100`"

func TestCloneThatShowsOnlyAtTheSecondLookIsNotGivenUp(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		begin := r.PauseClones(sim.CloneAccepted)
		finish := r.PauseClones(sim.CloneCopied)
		r.Inject(sim.Fault{Match: sim.Match{Path: "/clone"}, Schedule: once(), After: true, Status: 596})
		// Its node cannot be asked for its tasks, and meanwhile the clone takes the VMID.
		r.Inject(sim.Fault{Match: sim.Match{Path: "/tasks"}, Schedule: once(), Status: 595, Hook: func(sim.Request) {
			begin()
			assert.Eventually(t, func() bool { return len(r.VMs()) == 1 }, patience, time.Millisecond)
		}})
		op := r.creation("pve2")
		wait, _ := r.begin(r.CloneVM, op)
		r.untilLogged("retrying")
		finish()
		r.must(wait())
		r.requireOnly(op)
	})
}

func TestDiskThatAFailedCloneLeftIsReported(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.settings.FullClone = true
		r.restart()
		// The lock is taken from the clone while it copies its first disk, and before its second.
		r.must(r.SetConfig(sim.DefaultTemplate, "scsi1", sim.SharedStorage+":1"))
		r.SetLatencies(func(l *sim.Latencies) { l.Copy = 2 * time.Second })
		_, interrupt := r.begin(r.CloneVM, r.creation("pve1"))
		r.until(func() bool { return len(r.Volumes()) > 0 })
		_, err := r.HoldStorageLock(sim.SharedStorage, "")
		r.must(err)
		r.untilLogged(diskSearch)
		assert.NotEmpty(t, r.Volumes())
		require.Error(t, interrupt())
	})
}

func TestDestroyWhoseLogIsLostIsReported(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.must(r.DeleteVM(r.ctx, r.on(r.create("pve1"))))
		assert.NotContains(t, r.logs.String(), diskSearch)

		r.Inject(sim.Fault{Match: sim.Match{Path: "/log"}, Status: 595})
		r.must(r.DeleteVM(r.ctx, r.on(r.create("pve1"))))
		assert.Equal(t, 1, strings.Count(r.logs.String(), diskSearch))
	})
}
