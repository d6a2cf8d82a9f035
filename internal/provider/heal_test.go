package provider

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

func refuse(context.Context, *Operation) error { return errors.New("refused") }

func failInHook(_ context.Context, op *Operation) error {
	return errors.Join(op.Save(Progress{Boot: "b1"}), errors.New("hook failed"))
}

func TestSlotHealsUnderANewIDAndBacksOff(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opCloneVM, refuse))
		for strikes, id := range []string{slot0, slot0 + "-1", slot0 + "-2"} {
			w.do(id, Create)
			w.pass(DefaultRetention<<strikes - time.Second)
			w.restart()
			require.Equal(t, Failed, w.states()[id])
			require.Equal(t, []string{id}, w.backend.ids(), "the VM is kept for a look")
			w.pass(time.Second)
			require.NotContains(t, w.states(), id)
			require.Empty(t, w.backend.ids())
		}
		for _, count := range []int{3, 0, 3} {
			w.config.Offerings = offer(count)
			w.restart()
		}
		require.Equal(t, map[string]State{slot0 + "-3": Speculative, slot1: Speculative, slot2: Speculative}, w.states())

		w.backend.stage(nil)
		require.Zero(t, w.do(slot0+"-3", Create, Configure, Drain).Strikes)
		w.config.Store = &store.Memory{}
		w.restart()
		require.Equal(t, map[string]State{slot0 + "-3": Idle, slot1: Speculative, slot2: Speculative}, w.states())
	})
}

func TestSlotStaysFailedUntilItsVMIsGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opDeleteVM, refuse))
		reason := w.do(slot0, Create, Delete).LastError
		w.pass(time.Hour)
		require.Equal(t, reason, w.do(slot0).LastError)
		w.backend.stage(nil)
		w.pass(healInterval)
		require.Equal(t, Speculative, w.states()[slot0+"-1"])
	})
}

func TestMachineThatMayServeWaitsForAnOperator(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opConfigure, failInHook))
		w.do(slot0, Create, Configure)
		w.backend.stage(during(opDrain, refuse))
		w.do(slot1, Create, Configure, Drain)
		w.pass(24 * time.Hour)
		require.Equal(t, []string{slot0, slot1}, w.backend.ids())

		w.backend.edit(func() { w.backend.vacant = true })
		w.pass(time.Hour)
		require.Equal(t, []string{slot1}, w.backend.ids(), "a guest's word counts after Configure, not after Drain")

		_, err := w.Recycle(slot2)
		require.ErrorIs(t, err, ErrWrongState)
		_, err = w.Recycle(slot1)
		require.NoError(t, err)
		w.pass(0)
		require.Empty(t, w.backend.ids())
		require.Len(t, w.states(), 3)
	})
}

func TestReimagingResumesAtEachStage(t *testing.T) {
	for _, interrupted := range []string{opDrain, opDeleteVM, opCloneVM} {
		inWorld(t, func(t *testing.T, w *world) {
			w.config.ReimageOnDrain = true
			w.restart()
			old := w.do(slot0, Create, Configure).Ref
			w.backend.stage(during(interrupted, hang))
			draining := w.do(slot0, Drain)
			w.pass(2 * time.Minute)
			require.Equal(t, old, w.do(slot0).Ref)
			w.backend.stage(nil)
			w.restart()
			m := w.do(slot0)
			require.Equal(t, Idle, m.State)
			require.Equal(t, VM{MachineID: slot0, Ref: "z/" + draining.Last.ID, CreatedBy: draining.Last.ID}, m.vm())
			require.Equal(t, m.vm(), w.backend.vms[slot0].VM)
		})
	}
}

// shardModel takes in lists as a BigFleet shard does, dropping every change that it has no edge for.
type shardModel struct {
	incremental bool
	cursor      []byte
	believed    map[string]State
}

func (s *shardModel) poll(w *world) {
	filter := Filter{}
	if s.incremental {
		filter.Since = s.cursor
	}
	var machines []*Machine
	machines, s.cursor = w.List(filter)
	if !s.incremental {
		maps.DeleteFunc(s.believed, func(id string, _ State) bool { return w.states()[id] == unlisted })
	}
	for _, m := range machines {
		if old, known := s.believed[m.ID]; !known || hasEdge(old, m.State) {
			s.believed[m.ID] = m.State
		}
	}
}

func hasEdge(from, to State) bool {
	for _, path := range paths {
		if from == path.from && to == path.via || from == path.via && (to == path.to || to == Failed) {
			return true
		}
	}
	return from == Configuring && to == Idle
}

func (s *shardModel) act(w *world, random *rand.Rand) {
	for _, id := range slices.Sorted(maps.Keys(s.believed)) {
		kind := []Kind{Create, Configure, Drain, Delete}[random.IntN(4)]
		if s.believed[id] != paths[kind].from {
			continue
		}
		s.believed[id] = Failed // what any error makes of it
		if m, err := w.Begin(Request{Kind: kind, MachineID: id, Cluster: "blue"}); err == nil {
			s.believed[id] = m.State
		}
	}
}

func TestShardKeepsItsWholeQuotaThroughFailuresAndLosses(t *testing.T) {
	for seed := range uint64(10) {
		inWorld(t, func(t *testing.T, w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			shard := &shardModel{incremental: seed%2 == 0, believed: map[string]State{}}
			cycle := func() {
				w.pass(10 * time.Second)
				shard.poll(w)
			}
			for range 300 {
				cycle()
				w.backend.stage(nil)
				switch ids := w.backend.ids(); random.IntN(12) {
				case 0:
					w.backend.stage(during([]string{opCloneVM, opConfigure, opDeleteVM, opEnsureRunning}[random.IntN(4)], refuse))
				case 1:
					if len(ids) > 0 {
						w.backend.edit(func() { delete(w.backend.vms, ids[random.IntN(len(ids))]) })
					}
				case 2:
					w.restart()
				}
				shard.act(w, random)
			}
			w.backend.stage(nil)
			for range 6 * 60 * 3 {
				cycle()
			}
			for id, state := range w.states() {
				if state == Failed { // a failed Drain
					_, err := w.Recycle(id)
					require.NoError(t, err)
				}
			}
			cycle()

			maps.DeleteFunc(shard.believed, func(_ string, state State) bool { return state == Failed })
			require.Equal(t, w.states(), shard.believed, "seed %d", seed)
			require.Len(t, shard.believed, 3)
			maps.DeleteFunc(shard.believed, func(_ string, state State) bool { return state == Speculative })
			require.ElementsMatch(t, slices.Collect(maps.Keys(shard.believed)), w.backend.ids(), "seed %d", seed)
		})
	}
}
