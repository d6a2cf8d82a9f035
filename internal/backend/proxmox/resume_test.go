package proxmox

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve/sim"
)

// eachToken runs a test with a token that cannot see a clone until it ends, and with one that sees every stage.
func eachToken(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("pool token", func(t *testing.T) { onEachVersion(t, sim.Config{}, test) })
	t.Run("admin token", func(t *testing.T) {
		onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
			r.useToken(r.AdminToken())
			test(t, r)
		})
	})
}

// atEachCall repeats a scenario with a fault at the first API call, then the second and so on, until it strikes no
// more. Polls count once, since their number varies.
func (r *rig) atEachCall(scenario func(arm func(sim.Fault))) {
	for skip := 0; ; skip++ {
		var injection *sim.Injection
		scenario(func(fault sim.Fault) {
			var last atomic.Value
			fault.Schedule = sim.Schedule{Skip: skip, Times: 1}
			fault.Where = func(req sim.Request) bool { return last.Swap(req.Method+req.Path) != req.Method+req.Path }
			injection = r.Inject(fault)
		})
		injection.Remove()
		if injection.Hits() == 0 {
			require.Greater(r.t, skip, 5)
			return
		}
	}
}

// killed runs a call until the armed fault strikes. As after kill -9, nothing more is saved, and memory is lost.
func (r *rig) killed(arm func(sim.Fault), call func(context.Context, *provider.Operation) error, op *provider.Operation) {
	ctx, kill := context.WithCancel(r.ctx)
	defer kill()
	doomed := *op
	doomed.Persist = func(provider.Progress) error { return ctx.Err() }
	var over atomic.Bool
	arm(sim.Fault{After: true, Hook: func(sim.Request) {
		if !over.Load() {
			kill()
		}
	}})
	_ = call(ctx, &doomed)
	over.Store(true)
	op.Progress = doomed.Progress
	r.restart()
}

func (r *rig) requireOnly(op *provider.Operation) {
	r.t.Helper()
	r.untilTasksEnd()
	require.Len(r.t, r.VMs(), 1)
	vm := r.live(made(op))
	assert.Equal(r.t, []any{op.Zone, true, "1024"}, []any{vm.Node, vm.Running, vm.Config["memory"]})
	assert.Contains(r.t, vm.Config["tags"], machineTag(op.VM.MachineID))
	assert.Equal(r.t, backend.Free, parseMarker(vm.Config["description"]).State)
	r.must(r.RemoveVM(vm.VMID))
}

func TestCreateResumesAfterAKillAtAnyCall(t *testing.T) {
	eachToken(t, func(_ *testing.T, r *rig) {
		r.atEachCall(func(arm func(sim.Fault)) {
			r.restart()
			op := r.creation("pve2")
			op.Type.DiskGiB = 20
			r.killed(arm, r.CloneVM, op)
			r.must(r.CloneVM(r.ctx, op))
			r.requireOnly(op)
		})
	})
}

func TestCreateRollsBackAfterAKillAtAnyCall(t *testing.T) {
	eachToken(t, func(_ *testing.T, r *rig) {
		r.atEachCall(func(arm func(sim.Fault)) {
			r.restart()
			op := r.creation("pve2")
			r.killed(arm, r.CloneVM, op)
			r.must(r.rollBack(op))
			r.requireNothingLeft()
		})
	})
}

func TestDeleteResumesAfterAKillAtAnyCall(t *testing.T) {
	eachToken(t, func(_ *testing.T, r *rig) {
		r.atEachCall(func(arm func(sim.Fault)) {
			op := r.on(r.create("pve2"))
			r.killed(arm, r.DeleteVM, op)
			r.must(r.DeleteVM(r.ctx, op))
			r.requireNothingLeft()
		})
	})
}

func TestLostReplyAtAnyCallIsHarmless(t *testing.T) {
	t.Parallel()
	for _, status := range []int{596, sim.Disconnect} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
				r.atEachCall(func(arm func(sim.Fault)) {
					op := r.creation("pve2")
					arm(sim.Fault{Status: status, After: true})
					r.must(r.CloneVM(r.ctx, op))
					require.Len(t, r.VMs(), 1)
					r.must(r.DeleteVM(r.ctx, r.on(made(op))))
					r.requireNothingLeft()
				})
			})
		})
	}
}

func TestCloneWithoutAKnownTaskIsAwaitedAtEveryStage(t *testing.T) {
	eachToken(t, func(t *testing.T, r *rig) {
		for _, stage := range []sim.CloneStage{sim.CloneAccepted, sim.CloneStub, sim.CloneCopied, sim.CloneUnlocked, sim.CloneMoved} {
			resume := r.PauseClones(stage)
			op := r.creation("pve2")
			_, interrupt := r.begin(r.CloneVM, op)
			r.until(func() bool { return len(r.PausedClones()) == 1 })
			require.Error(t, interrupt())
			op.Progress.Task = ""
			r.restart()

			r.ResetRequests()
			wait, _ := r.begin(r.CloneVM, op)
			r.until(func() bool {
				return len(r.Requests(sim.Match{Where: func(req sim.Request) bool { return strings.Contains(req.Path, ":qmclone:") }})) > 2
			})
			resume()
			r.must(wait())
			assert.Empty(t, r.Requests(sim.Match{Path: "/clone", Where: func(req sim.Request) bool { return req.Params.Get("newid") != "100" }}), stage)
			r.requireOnly(op)
		}
	})
}

func TestLateCloneRequestMakesNoSecondVM(t *testing.T) {
	eachToken(t, func(_ *testing.T, r *rig) {
		arrived, proceed := make(chan struct{}), make(chan struct{})
		r.Inject(sim.Fault{Match: sim.Match{Path: "/clone"}, Schedule: once(), Hook: func(sim.Request) {
			close(arrived)
			<-proceed
		}})
		op := r.creation("pve2")
		_, interrupt := r.begin(r.CloneVM, op)
		<-arrived
		require.Error(r.t, interrupt())
		r.restart()

		resume := r.PauseClones(sim.CloneAccepted)
		wait, _ := r.begin(r.CloneVM, op)
		r.until(func() bool { return len(r.PausedClones()) == 1 })
		close(proceed)
		r.until(func() bool { return len(r.Requests(sim.Match{Path: "/clone"})) == 2 })
		resume()
		r.must(wait())
		r.requireOnly(op)
	})
}
