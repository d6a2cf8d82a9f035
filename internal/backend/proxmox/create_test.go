package proxmox

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/provider"
	"drover/internal/pve/sim"
)

func TestCloneIsSizedWhateverItInherits(t *testing.T) {
	template := sim.Template{VMID: sim.DefaultTemplate, Config: map[string]string{
		"sockets": "2", "cores": "4", "vcpus": "3", "memory": "8192", "balloon": "4096", "protection": "1", "tags": "debian", "agent": "",
	}}
	onEachVersion(t, sim.Config{Templates: []sim.Template{template}}, func(t *testing.T, r *rig) {
		op := r.creation("pve2")
		op.Type.DiskGiB = 40
		r.must(r.CloneVM(r.ctx, op))

		vm := r.live(made(op))
		assert.Equal(t, []any{"pve2", r.Pool(), true}, []any{vm.Node, vm.Pool, vm.Running})
		for key, want := range map[string]string{
			"sockets": "1", "cores": "2", "vcpus": "", "memory": "1024", "balloon": "1024", "protection": "",
			"name": "bigfleet-pve-small-lab-OnDemand-pve-small-pve2-002",
			"tags": "bigfleet;bigfleet-lab-ondemand-pve-small-pve2-002;debian",
		} {
			assert.Equal(t, want, vm.Config[key], key)
		}
		assert.Contains(t, vm.Config["scsi0"], "size=40G")
		assert.True(t, strings.HasPrefix(vm.Config["description"], "BigFleet managed VM. machine_id=lab/OnDemand/pve.small/pve2/002 operation_id=op-1\n"))

		r.must(r.DeleteVM(r.ctx, r.on(made(op))))
		r.requireNothingLeft()
	})
}

func TestClonesAreLinkedWhereTheyCanBe(t *testing.T) {
	t.Parallel()
	r := newRig(t, sim.Config{
		Storages:  []sim.Storage{{Name: "ceph", Type: "rbd"}, {Name: "san", Type: "lvm", Shared: true}},
		Templates: []sim.Template{{VMID: 9000, Storage: "ceph"}, {VMID: 9001, Storage: "san"}},
	})
	for _, c := range []struct {
		template      int
		full          bool
		storage, want string
	}{
		{9000, false, "", "ceph:base-9000"},
		{9000, true, "", "ceph:vm-"},
		{9000, false, "san", "san:vm-"},
		{9001, false, "", "san:vm-"},
	} {
		r.settings.FullClone, r.settings.Storage = c.full, c.storage
		r.restart()
		op := r.creation("pve2")
		op.Type.TemplateVMID = c.template
		r.must(r.CloneVM(r.ctx, op))
		assert.Regexp(t, "^"+c.want, r.live(made(op)).Config["scsi0"])
	}
}

func TestLocalStorageServesEachNodeFromItsOwnTemplate(t *testing.T) {
	templates := []sim.Template{{VMID: 9000, Storage: sim.LocalStorage}, {VMID: 9002, Node: "pve2", Storage: sim.LocalStorage}}
	onEachVersion(t, sim.Config{Templates: templates}, func(t *testing.T, r *rig) {
		const complaint = "template 9000 is on storage of pve1 that node pve2 cannot reach"
		assert.ErrorContains(t, r.Check(r.ctx, offered(small, "pve2")), complaint)
		assert.ErrorContains(t, r.CloneVM(r.ctx, r.creation("pve2")), complaint)

		op := r.creation("pve2")
		op.Type.TemplateByZone = map[string]int{"pve2": 9002}
		r.must(r.Check(r.ctx, offered(op.Type, "pve1", "pve2")))
		r.must(r.CloneVM(r.ctx, op))
		assert.Equal(t, "pve2", r.live(made(op)).Node)
	})
}

func TestMissingTemplateWarnsThenFailsCreate(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		const wording = "locate template VMID 9999: VMID 9999 not found in cluster"
		op := r.creation("pve1")
		op.Type.TemplateVMID = 9999
		r.must(r.Check(r.ctx, offered(op.Type, "pve1")))
		assert.Contains(t, r.logs.String(), wording)
		assert.ErrorContains(t, r.CloneVM(r.ctx, op), wording)
		r.must(r.rollBack(op))
	})
}

func TestTemplateIsFollowedToAnotherNode(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.create("pve1")
		r.must(r.Migrate(sim.DefaultTemplate, "pve3"))
		assert.Equal(t, "pve1", r.live(r.create("pve1")).Node)
	})
}

func TestParallelCreatesTakeDifferentVMIDs(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		resume := r.PauseClones(sim.CloneAccepted)
		first, _ := r.begin(r.CloneVM, r.creation("pve1"))
		second, _ := r.begin(r.CloneVM, r.creation("pve2"))
		r.until(func() bool { return len(r.PausedClones()) == 2 })
		assert.Equal(t, []int{100, 101}, r.PausedClones())
		resume()
		r.must(errors.Join(first(), second()))
	})
}

func TestVMIDLostToAnOutsiderIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, winner := range map[string]struct{ node, pool string }{
		"hidden":          {"pve1", ""},
		"in our pool":     {"pve1", sim.DefaultPool},
		"on another node": {"pve3", ""},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
				resume := r.PauseClones(sim.CloneAccepted)
				op := r.creation("pve1")
				wait, _ := r.begin(r.CloneVM, op)
				r.until(func() bool { return len(r.PausedClones()) == 1 })
				r.addStranger(100, winner.node, winner.pool)
				resume()
				r.must(wait())
				assert.Equal(t, "pve1/101", op.Progress.Ref)
			})
		})
	}
}

func TestVMIDIsSavedBeforeTheClone(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		op := r.creation("pve1")
		op.Persist = func(provider.Progress) error { return errors.New("disk full") }
		assert.ErrorContains(t, r.CloneVM(r.ctx, op), "disk full")
		assert.Empty(t, r.Requests(sim.Match{Path: "/clone"}))
	})
}

func TestVMIDRangeIsKeptToAndReused(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.settings.VMIDs = VMIDRange{500, 502}
		r.restart()
		r.addStranger(500, "pve1", "")
		first, second := r.create("pve1"), r.create("pve1")
		assert.ElementsMatch(t, []int{501, 502}, []int{r.idOf(first), r.idOf(second)})
		assert.ErrorContains(t, r.CloneVM(r.ctx, r.creation("pve1")), "no free VMID in 500-502")

		r.must(r.RemoveVM(r.idOf(first)))
		assert.Equal(t, first.Ref, r.create("pve1").Ref)
	})
}

func TestCloneThatLosesTheStorageLockIsRepeated(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		release, err := r.HoldStorageLock(sim.SharedStorage, "")
		r.must(err)
		wait, _ := r.begin(r.CloneVM, r.creation("pve1"))
		r.untilLogged("got lock request timeout")
		release()
		r.must(wait())
		assert.Len(t, r.VMs(), 1)
	})
}

func TestFailedCloneQuotesProxmoxAndLeavesNothing(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.InjectTask(sim.TaskFault{Type: "qmclone", Error: "no space left on device"})
		op := r.creation("pve1")
		err := r.CloneVM(r.ctx, op)
		assert.ErrorContains(t, err, "no space left on device")
		assert.ErrorContains(t, err, "task log: ")
		r.must(r.rollBack(op))
		r.requireNothingLeft()

		r.addStranger(r.idOf(made(op)), "pve1", "")
		r.must(r.rollBack(op))
	})
}

func TestKilledCloneIsReportedWithTheCommandThatClearsIt(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		const command = "qm unlock 100 && qm destroy 100 --purge"
		r.InjectTask(sim.TaskFault{Type: "qmclone", Kill: true, Schedule: once()})
		op := r.creation("pve1")
		assert.ErrorContains(t, r.CloneVM(r.ctx, op), command)
		r.must(r.rollBack(op))
		assert.Contains(t, r.logs.String(), command+" --destroy-unreferenced-disks 1")
		r.must(r.RemoveVM(100))
		r.addStranger(100, "pve1", "")
		r.must(r.rollBack(op))
	})
}

func TestTaskWarningsAreLoggedAndSucceed(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.InjectTask(sim.TaskFault{Warning: "EFI disk lacks the 2023 certificates"})
		r.create("pve1")
		assert.Len(t, r.Requests(sim.Match{Path: "/status/start"}), 1)
		assert.Contains(t, r.logs.String(), "EFI disk lacks the 2023 certificates")
	})
}

func TestFailedHopIsNotTakenForASizedVM(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.Inject(sim.Fault{Match: sim.Match{Method: "PUT"}, Status: 595, Schedule: once()})
		r.Inject(sim.Fault{Match: sim.Match{Method: "PUT"}, Status: 596, Schedule: once()})
		assert.Equal(t, "1024", r.live(r.create("pve1")).Config["memory"])
	})
}

func TestCreateWaitsOutALossOfQuorum(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.SetQuorum(false)
		wait, _ := r.begin(r.CloneVM, r.creation("pve1"))
		r.untilLogged("no quorum")
		r.SetQuorum(true)
		r.must(wait())
		assert.Len(t, r.VMs(), 1)
	})
}

func TestParallelClonesAreBounded(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		for full, limit := range map[bool]int{true: DefaultParallelClones, false: DefaultParallelClones / 2} {
			r.settings.FullClone = full
			r.restart()
			resume := r.PauseClones(sim.CloneStub)
			var waits []func() error
			for range limit {
				wait, _ := r.begin(r.CloneVM, r.creation("pve1"))
				waits = append(waits, wait)
			}
			r.until(func() bool { return len(r.PausedClones()) == limit })

			_, interrupt := r.begin(r.CloneVM, r.creation("pve2"))
			assert.Never(t, func() bool { return len(r.PausedClones()) > limit }, 200*time.Millisecond, 10*time.Millisecond)
			assert.ErrorContains(t, interrupt(), "--proxmox-parallel-clones")
			resume()
			for _, wait := range waits {
				r.must(wait())
			}
		}
	})
}

func TestBurstOnAContendedClusterMakesEachVMOnce(t *testing.T) {
	onEachVersion(t, sim.Config{Latencies: sim.Realistic(0.005)}, func(t *testing.T, r *rig) {
		const burst = 64
		ops := make([]*provider.Operation, burst)
		var calls sync.WaitGroup
		for i := range ops {
			ops[i] = r.creation(r.Nodes()[i%3])
			calls.Go(func() { assert.NoError(t, r.CloneVM(r.ctx, ops[i])) })
		}
		calls.Wait()
		require.Len(t, r.VMs(), burst)
		assert.LessOrEqual(t, r.calls(), 15*burst, r.Counts(""))

		for _, op := range ops {
			assert.Contains(t, r.live(made(op)).Config["description"], op.VM.MachineID+" ")
		}
		for _, op := range ops {
			calls.Go(func() { assert.NoError(t, r.DeleteVM(r.ctx, r.on(made(op)))) })
		}
		calls.Wait()
		assert.Empty(t, r.VMs())
	})
}

func TestCallsDoNotGrowWithTheFleet(t *testing.T) {
	t.Parallel()
	type cost struct{ firstCreate, create, remove, describe int }
	measure := func(fleet int) (c cost) {
		r := newRig(t, sim.Config{})
		var known []provider.VM
		for i := range fleet {
			if i%10 == 0 {
				r.addBigFleetVM(100+i, "other", r.Pool())
			} else {
				known = append(known, r.addBigFleetVM(100+i, "lab", r.Pool()))
			}
		}
		count := func(call func()) int {
			r.ResetRequests()
			call()
			return r.calls()
		}
		op := r.creation("pve2")
		op.Type.DiskGiB = 40
		c.firstCreate = count(func() { r.must(r.CloneVM(r.ctx, op)) })
		c.create = count(func() { known = append(known, r.create("pve3")) })
		r.must(r.Configure(r.ctx, r.on(made(op))))
		r.must(r.Drain(r.ctx, r.on(made(op))))
		assert.Empty(t, r.Requests(sim.Match{Path: "/cluster/resources"}), "only the first Create lists the fleet")
		c.remove = count(func() { r.must(r.DeleteVM(r.ctx, r.on(made(op)))) })
		r.describe(known...)
		c.describe = count(func() { assert.Zero(t, r.describe(known...)) })
		return c
	}
	few := measure(20)
	assert.Equal(t, few, measure(2000))
	assert.LessOrEqual(t, few.firstCreate, 15)
	assert.Equal(t, 1, few.describe)
	t.Logf("%+v", few)
}

func TestLongRunOfHiddenVMIDsCostsFewCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, sim.Config{})
	for id := 101; id <= 2100; id++ {
		r.must(r.AddVM(sim.VM{VMID: id}))
	}
	var ids []int
	for range 8 {
		id, err := r.reserveVMID(r.ctx)
		r.must(err)
		_, taken := r.VM(id)
		assert.False(t, taken || slices.Contains(ids, id), id)
		ids = append(ids, id)
	}
	assert.Less(t, r.calls(), 4*len(ids))
}
