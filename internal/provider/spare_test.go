package provider

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

func slowly(ctx context.Context, _ *Operation) error {
	select {
	case <-time.After(time.Minute):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *world) keepSpares(count int) {
	w.config.Offerings = offer(3)
	w.config.Offerings[0].Spares = count
	w.restart()
}

func (w *world) spareVMs() []string {
	return slices.DeleteFunc(w.backend.ids(), func(id string) bool { return !isSpareID(id) })
}

func TestCreateClaimsASpareAtOnceWithinTheQuota(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opCloneVM, slowly))
		w.keepSpares(2)
		w.pass(time.Minute)
		booted := w.spareVMs()
		require.Len(t, booted, 2)
		require.Len(t, w.states(), 3, "spares are not listed")
		w.restart()
		require.Equal(t, booted, w.spareVMs())

		first, second := w.do(slot0, Create), w.do(slot1, Create)
		require.Equal(t, []State{Idle, Idle}, []State{first.State, second.State})
		require.NotEqual(t, first.Ref, second.Ref)
		require.Len(t, w.backend.ids(), 3)
		require.Equal(t, Creating, w.do(slot2, Create).State, "it waits for the spare that is booting")
		w.pass(time.Minute)
		require.Equal(t, []string{slot0, slot1, slot2}, w.backend.ids())

		w.do(slot0, Configure, Drain, Delete)
		w.pass(2 * time.Minute)
		require.Len(t, w.spareVMs(), 1)
		w.keepSpares(0)
		require.Equal(t, []string{slot1, slot2}, w.backend.ids())
	})
}

func TestBadSpareCostsTimeAndNoMachine(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.keepSpares(1)
		w.backend.stage(during(opEnsureRunning, refuse))
		m := w.do(slot0, Create)
		require.Equal(t, Idle, m.State)
		require.Equal(t, m.Last.ID, m.CreatedBy, "it was cloned afresh")
		require.Len(t, w.backend.ids(), 2)
	})
}

func TestSparesAreReplacedWhenOutdatedLostOrUnrecorded(t *testing.T) {
	for _, spoil := range []func(*world){
		func(w *world) { w.config.Offerings[0].Type.VCPU++ },
		func(w *world) { w.config.Store = &store.Memory{} },
		func(w *world) { clear(w.backend.vms) },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.keepSpares(1)
			old := w.spareVMs()
			w.Stop()
			spoil(w)
			w.start()
			require.Len(t, w.spareVMs(), 1)
			require.NotEqual(t, old, w.spareVMs())
		})
	}
}

func TestFailingSparesBackOff(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		attempts := 0
		w.backend.stage(during(opCloneVM, func(ctx context.Context, op *Operation) error { attempts++; return refuse(ctx, op) }))
		w.keepSpares(1)
		w.pass(time.Hour)
		require.InDelta(t, 11, attempts, 1)
		require.Empty(t, w.backend.ids())
	})
}

func TestSparesAreNeverSharedOrLeaked(t *testing.T) {
	for seed := range uint64(8) {
		inWorld(t, func(t *testing.T, w *world) {
			random := rand.New(rand.NewPCG(seed, 1))
			shard := &shardModel{believed: map[string]State{}}
			w.keepSpares(2)
			for range 100 {
				call := []string{opCloneVM, "Claim", opEnsureRunning, opDeleteVM}[random.IntN(4)]
				w.backend.stage(during(call, []func(context.Context, *Operation) error{slowly, slowly, hang}[random.IntN(3)]))
				shard.poll(w)
				shard.act(w, random)
				w.pass(time.Duration(random.IntN(90)) * time.Second)
				if random.IntN(3) == 0 {
					w.restart()
				}
			}
			w.backend.stage(nil)
			w.pass(4 * time.Hour)

			machines, _ := w.List(Filter{})
			want := w.readySpares()
			require.Len(t, want, min(2, w.fleet.count(Speculative)))
			for _, m := range machines {
				if m.occupied() {
					want = append(want, m.vm())
				}
			}
			var have []VM
			for _, vm := range w.backend.vms {
				have = append(have, vm.VM)
			}
			require.ElementsMatch(t, want, have, "seed %d", seed)
		})
	}
}

func TestRemovalOfASpareResumesWhereItWas(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.keepSpares(1)
		var resumed []string
		w.backend.stage(during(opDeleteVM, func(ctx context.Context, op *Operation) error {
			resumed = append(resumed, op.Progress.Task)
			if err := op.Save(Progress{Ref: op.VM.Ref, Task: "destroying"}); err != nil {
				return err
			}
			return hang(ctx, op)
		}))
		w.keepSpares(0)
		w.restart()
		require.Equal(t, []string{"", "destroying"}, resumed)
	})
}

func TestSpareIsFollowedToAnotherZone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.keepSpares(1)
		id := w.spareVMs()[0]
		w.backend.edit(func() {
			moved := w.backend.vms[id]
			moved.Ref = "elsewhere/1"
			w.backend.vms[id] = moved
		})
		w.pass(time.Minute)
		require.Equal(t, "elsewhere/1", w.do(slot0, Create).Ref)
	})
}

func TestFailedSpareOutlastsItsLateClone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var late FoundVM
		w.backend.stage(during(opCloneVM, func(ctx context.Context, op *Operation) error {
			w.backend.edit(func() { late, w.backend.hook = w.backend.vms[op.VM.MachineID], nil; clear(w.backend.vms) })
			return refuse(ctx, op)
		}))
		w.config.ReconcileInterval = 0 // the late VM may bear no mark for a reconcile to find
		w.keepSpares(1)
		w.pass(30 * time.Second)
		w.backend.edit(func() { w.backend.vms[late.MachineID] = late })
		w.pass(time.Hour)
		require.NotContains(t, w.backend.ids(), late.MachineID)
		require.Len(t, w.spareVMs(), 1)
	})
}
