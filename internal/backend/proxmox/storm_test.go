package proxmox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"drover/internal/provider"
	"drover/internal/pve/sim"
)

// Each call gets a backend of its own, so the machines also fight over VMIDs as separate processes would.
func TestLifecyclesSurviveFaultsAndKillsTogether(t *testing.T) {
	eachToken(t, func(t *testing.T, r *rig) {
		seed := uint64(len(t.Name()) + int(t.Name()[len(t.Name())-1]))
		for i, fault := range []sim.Fault{
			{Status: 595}, {Status: 596}, {Status: 596, After: true}, {Status: sim.Disconnect, After: true},
			{Status: 500, Message: "cluster not ready - no quorum?"},
		} {
			fault.Schedule = sim.Schedule{Chance: 0.02, Seed: seed + uint64(i)}
			r.Inject(fault)
		}
		r.InjectTask(sim.TaskFault{Error: "cfs-lock 'storage-ceph' error: got lock request timeout", Schedule: sim.Schedule{Chance: 0.1, Seed: seed}})

		var machines sync.WaitGroup
		for i := range 6 {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			run := func(call func(*Backend, context.Context, *provider.Operation) error, op *provider.Operation) bool {
				for kills := 2; ; kills-- {
					life := patience
					if kills > 0 {
						life = time.Duration(random.IntN(120)) * time.Millisecond
					}
					backend, err := New(r.settings)
					if !assert.NoError(t, err) {
						return false
					}
					ctx, kill := context.WithTimeout(r.ctx, life)
					op.Persist = func(provider.Progress) error { return ctx.Err() }
					err = call(backend, ctx, op)
					killed := kills > 0 && ctx.Err() != nil
					kill()
					backend.Close()
					if err == nil || !killed {
						return assert.NoError(t, err, op.VM.MachineID)
					}
				}
			}
			machines.Go(func() {
				op := r.creation(fmt.Sprint("pve", 1+i%3))
				if !run((*Backend).CloneVM, op) {
					return
				}
				vm := made(op)
				if run((*Backend).Configure, r.on(vm)) {
					runs, _ := r.inside(vm).ReadFile(r.ctx, "/tmp/runs")
					assert.Equal(t, "ran\n", string(runs))
				}
				assert.NoError(t, r.Migrate(r.idOf(vm), fmt.Sprint("pve", 1+(i+1)%3)))
				run((*Backend).Drain, r.on(vm))
				run((*Backend).DeleteVM, r.on(vm))
			})
		}
		machines.Wait()
		r.untilTasksEnd()
		assert.Empty(t, r.VMs())
	})
}
