package provider

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

func TestQuotaChangesNeverDestroyAVM(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot1, Create)
		w.do(slot2, Create)
		w.config.Offerings = offer(1)
		w.restart()
		require.Equal(t, map[string]State{slot1: Idle, slot2: Idle}, w.states())
		w.do(slot1, Delete)
		w.do(slot2, Delete)
		require.Equal(t, map[string]State{slot2: Speculative}, w.states())

		w.do(slot2, Create)
		w.config.Offerings = offer(3)
		w.config.Offerings[0].Type.VCPU = 8
		w.restart()
		require.Equal(t, map[string]State{slot0: Speculative, slot1: Speculative, slot2: Idle}, w.states())
		require.Equal(t, 2, w.do(slot2).Profile.Type.VCPU, "a VM is reported at the size it has")
		require.Equal(t, 8, w.do(slot2, Delete, Create).Profile.Type.VCPU)

		w.config.Offerings = nil
		w.restart()
		require.Equal(t, map[string]State{slot2: Idle}, w.states())
		w.do(slot2, Configure, Drain, Delete)
		require.Empty(t, w.states())
	})
}

func TestStateOfAnotherLabelOrVersionIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create)
		w.config.Label = "other"
		require.ErrorContains(t, w.tryStart(), `machines of provider "lab", not "other"`)
		require.NoError(t, w.disk.Commit(store.Change{Key: "format", Value: []byte("drover provider/99")}))
		require.ErrorContains(t, w.tryStart(), "format 99")
	})
}

func TestQuietReconcileMovesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create, Configure)
		_, before := w.List(Filter{})
		w.pass(time.Hour)
		_, after := w.List(Filter{})
		require.Equal(t, before, after)
	})
}

func TestReconcileFollowsMovesAndNoticesLosses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create)
		w.do(slot1, Create)
		w.backend.edit(func() {
			moved := w.backend.vms[slot0]
			moved.Ref = "elsewhere/1"
			w.backend.vms[slot0] = moved
			delete(w.backend.vms, slot1)
		})
		w.pass(2 * time.Minute)
		require.Equal(t, "elsewhere/1", w.do(slot0).Ref)
		require.Contains(t, w.do(slot1).LastError, "vanished")
	})
}

func TestStaleInventoryIsNotBelieved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(func(_ context.Context, name string, _ *Operation) error {
			time.Sleep(map[string]time.Duration{opCloneVM: 61 * time.Second, opDescribeManaged: 30 * time.Second}[name])
			return nil
		})
		w.do(slot0, Create)
		w.pass(62 * time.Second) // the inventory saw a VM with no record, and is still on its way
		w.do(slot0, Delete)
		w.pass(time.Minute)
		require.Equal(t, Speculative, w.do(slot0).State)
	})
}

func TestLostStateIsRebuiltBeforeServing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create)
		w.do(slot1, Create, Configure)
		w.config.Store = &store.Memory{}
		outageEnds := time.Now().Add(time.Hour)
		w.backend.stage(during(opDescribeManaged, func(context.Context, *Operation) error {
			if time.Now().Before(outageEnds) {
				return errors.New("unreachable")
			}
			return nil
		}))
		w.restart()
		require.Equal(t, map[string]State{slot0: Idle, slot1: Configured, slot2: Speculative}, w.states())
		require.Equal(t, "blue", w.do(slot1).Cluster)
		w.do(slot0, Delete)
		require.Equal(t, []string{slot1}, w.backend.ids())
	})
}

func TestLateCloneOfOursIsDestroyedAndAnotherProvidersIsNot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		late := w.do(slot0, Create).vm()
		w.do(slot0, Delete)
		w.backend.edit(func() {
			w.backend.vms[slot0] = FoundVM{VM: late, Standing: Unfinished}
			const theirs = "lab/OnDemand/small/z/spare.x"
			w.backend.vms[theirs] = FoundVM{VM: VM{MachineID: theirs, Ref: "z/1", CreatedBy: "op-theirs"}, Standing: Free}
		})
		w.pass(2 * time.Minute)
		require.Equal(t, []string{"lab/OnDemand/small/z/spare.x"}, w.backend.ids())
		require.Equal(t, Speculative, w.do(slot0).State)
	})
}

func TestHistoryFollowsASlotAndIsBounded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opConfigure, refuse))
		w.do(slot0, Create, Configure)
		w.pass(DefaultRetention)
		w.restart()
		events := w.History(slot0 + "-1")
		require.Len(t, events, 3)
		require.Equal(t, []Step{{Name: opEnsureRunning}, {Name: opConfigure, Failed: true}}, events[1].Steps)
		require.Equal(t, []string{"refused", "Retired"}, []string{events[1].Error, events[2].What})

		for range maxEvents + eventsInPage {
			w.record(Event{Machine: slot1})
		}
		w.restart()
		require.Empty(t, w.History(slot0))
		require.InDelta(t, maxEvents, len(w.History(slot1)), eventsInPage)
	})
}

func TestHistoryIsSavedOnceTheDiskHasRoomAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create)
		w.disk.full.Store(true)
		w.pass(time.Minute)
		w.disk.full.Store(false)
		w.restart()
		require.Len(t, w.History(slot0), 1)
	})
}

func FuzzImport(f *testing.F) {
	f.Add([]byte(`{"machines": [{"ID": "a/OnDemand/t/z/000", "State": "Draining", "InstanceType": "t", "Zone": "z", "Allocatable": {"cpu": "1", "memory": "1Gi"}}],
		"fences": [{"shard_id": "s", "machine_id": "x"}], "ops": [{"machine_id": "a/OnDemand/t/z/000", "kind": "drain", "operation_id": "op-1"}]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		imported, err := Import(content)
		if err != nil {
			return
		}
		label, err := imported.Get(labelKey)
		require.NoError(t, err)
		_, err = (&Provider{cfg: Config{Store: imported, Label: string(label)}}).load()
		require.NoError(t, err, "what is imported can be loaded")
	})
}

func TestImportedMachineOfUnknownSizeFollowsItsOffering(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		imported, err := Import([]byte(`{"machines": [{"ID": "` + slot0 + `", "State": "Failed", "InstanceType": "small", "Zone": "z"}]}`))
		require.NoError(t, err)
		w.config.Store = imported
		w.restart()
		require.Equal(t, 2, w.do(slot0).Profile.Type.VCPU)
	})
}
