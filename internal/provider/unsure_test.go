package provider

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

// unsureStore can fail a commit that has taken effect, as a failed fsync or a lost reply from etcd does.
type unsureStore struct {
	store.Store
	failing atomic.Bool
}

func (s *unsureStore) Commit(changes ...store.Change) error {
	if err := s.Store.Commit(changes...); err != nil || !s.failing.Load() {
		return err
	}
	return errors.New("input/output error")
}

func inUnsureWorld(t *testing.T, test func(*testing.T, *world, *unsureStore)) {
	inWorld(t, func(t *testing.T, w *world) {
		disk := &unsureStore{Store: w.disk}
		w.config.Store = disk
		w.restart()
		test(t, w, disk)
	})
}

// overwriteAndRestart has a fenced call save the machine as the provider remembers it, over what a failed commit stored.
func (w *world) overwriteAndRestart(disk *unsureStore, id string) {
	disk.failing.Store(false)
	_, err := w.Begin(Request{Kind: Delete, MachineID: id, Token: Token{Shard: "s", Epoch: 1}})
	require.ErrorIs(w.t, err, ErrWrongState)
	w.backend.stage(nil)
	w.restart()
}

func TestSpareIsNotSharedWithACreateThatWasRefused(t *testing.T) {
	inUnsureWorld(t, func(t *testing.T, w *world, disk *unsureStore) {
		w.keepSpares(1)
		disk.failing.Store(true)
		_, err := w.Begin(Request{Kind: Create, MachineID: slot0})
		require.Error(t, err)
		disk.failing.Store(false)
		w.backend.stage(during("Claim", hang))
		spare := w.do(slot1, Create).Last.Spare

		w.restart()
		refused := w.fleet.get(slot0)
		require.Equal(t, Idle, refused.State)
		require.Equal(t, refused.Last.ID, refused.CreatedBy, "it was cloned afresh")
		require.Equal(t, spare, w.fleet.get(slot1).Last.Spare)
	})
}

func TestHandOverThatFailedLateKeepsItsVM(t *testing.T) {
	inUnsureWorld(t, func(t *testing.T, w *world, disk *unsureStore) {
		w.keepSpares(1)
		var claimed string
		w.backend.stage(during("Claim", func(_ context.Context, op *Operation) error {
			claimed = op.VM.Ref
			disk.failing.Store(true)
			return nil
		}))
		w.do(slot0, Create)
		w.overwriteAndRestart(disk, slot0)
		require.Equal(t, claimed, w.fleet.get(slot0).Ref)
	})
}

func TestConfigureThatFailedToEndNeedsNoBlob(t *testing.T) {
	inUnsureWorld(t, func(t *testing.T, w *world, disk *unsureStore) {
		w.backend.stage(during(opConfigure, func(_ context.Context, op *Operation) error {
			defer disk.failing.Store(true)
			return op.Save(Progress{Boot: "b1", HookDone: true})
		}))
		w.do(slot0, Create, Configure)
		w.overwriteAndRestart(disk, slot0)
		require.Equal(t, Configured, w.states()[slot0])
	})
}

func TestSlotThatFailedToHealIsOfferedOnce(t *testing.T) {
	inUnsureWorld(t, func(t *testing.T, w *world, disk *unsureStore) {
		w.backend.stage(during(opCloneVM, refuse))
		w.do(slot0, Create)
		disk.failing.Store(true)
		w.pass(DefaultRetention + time.Second)
		w.config.Retention = 0
		w.overwriteAndRestart(disk, slot0)
		require.Equal(t, map[string]State{slot0: Failed, slot1: Speculative, slot2: Speculative}, w.states())
	})
}
