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
		require.Equal(t, map[string]State{slot0: Idle, slot1: Failed, slot2: Speculative}, w.states())
		w.do(slot0, Delete)
		require.Equal(t, []string{slot1}, w.backend.ids())
	})
}
