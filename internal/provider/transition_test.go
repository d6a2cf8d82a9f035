package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

func TestEnsureRunningComesBeforeConfigureAndDrain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create, Configure, Configure, Drain, Delete)
		require.Equal(t, []string{opDescribeManaged, opCloneVM, opEnsureRunning, opConfigure, opEnsureRunning, opDrain, opDeleteVM}, w.backend.calls)
	})
}

func TestEachTransitionFailsAtItsTimeLimit(t *testing.T) {
	life := []Kind{Create, Configure, Drain, Delete}
	for i, call := range []string{opCloneVM, opConfigure, opDrain, opDeleteVM} {
		inWorld(t, func(t *testing.T, w *world) {
			w.backend.stage(during(call, hang))
			w.do(slot0, life[:i+1]...)
			limit := DefaultTimeouts.of(life[i])
			w.pass(limit - time.Second)
			require.Equal(t, paths[life[i]].via, w.do(slot0).State)
			w.pass(time.Second)
			require.Equal(t, fmt.Sprintf("%s timed out after %s: still waiting for the guest", life[i], limit), w.do(slot0).LastError)
			for _, kind := range life {
				_, err := w.Begin(Request{Kind: kind, MachineID: slot0, Cluster: "blue"})
				require.ErrorIs(t, err, ErrWrongState)
			}
		})
	}
}

func TestLateSuccessIsIgnored(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opCloneVM, func(ctx context.Context, _ *Operation) error { <-ctx.Done(); return nil }))
		w.do(slot0, Create)
		w.pass(DefaultTimeouts.Create)
		require.Equal(t, Failed, w.do(slot0).State)
	})
}

func TestAnyBackendFailureGivesAUsableReason(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opCloneVM, func(context.Context, *Operation) error { panic("oops") }))
		require.Contains(t, w.do(slot0, Create).LastError, "CloneVM panicked")

		w.backend.stage(during(opCloneVM, func(context.Context, *Operation) error {
			return errors.New("a\xff" + strings.Repeat("é", 1e5) + "end")
		}))
		reason := w.do(slot1, Create).LastError
		require.True(t, utf8.ValidString(reason) && len(reason) < 2*maxLastErrorBytes && strings.HasSuffix(reason, "end"))
	})
}

func TestResumeKeepsInputsProgressAndDeadline(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var seen []Operation
		w.backend.stage(during(opConfigure, func(ctx context.Context, op *Operation) error {
			seen = append(seen, *op)
			require.NoError(t, op.Save(Progress{Boot: "b1"}))
			return hang(ctx, op)
		}))
		w.do(slot0, Create, Configure)
		w.pass(time.Minute)
		w.restart()
		require.Len(t, seen, 2)
		require.Equal(t, seen[0].ID, seen[1].ID)
		require.Equal(t, "join secret", string(seen[1].Blob))
		require.Equal(t, Progress{Boot: "b1"}, seen[1].Progress)
		w.pass(DefaultTimeouts.Configure - time.Minute)
		require.Equal(t, Failed, w.do(slot0).State)
	})
}

func TestWorkThatEndedDuringALongOutageSucceeds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opConfigure, hang))
		w.do(slot0, Create, Configure)
		w.Stop()
		w.pass(time.Hour)
		w.backend.stage(nil)
		w.start()
		require.Equal(t, Configured, w.do(slot0).State)
	})
}

func TestBlobIsSealedWhilePendingAndThenErased(t *testing.T) {
	for _, loseKey := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			blobs := func() (count int) {
				require.NoError(t, w.disk.Scan("", func(key string, value []byte) error {
					require.NotContains(t, string(value), "join secret")
					count += strings.Count(key, blobPrefix)
					return nil
				}))
				return count
			}
			w.backend.stage(during(opConfigure, hang))
			w.do(slot0, Create, Configure)
			require.Equal(t, 1, blobs())
			w.backend.stage(nil)
			if loseKey {
				w.config.Sealer = store.NewSealer()
			}
			w.restart()
			require.Equal(t, loseKey, strings.Contains(w.do(slot0).LastError, "encryption key"))
			require.Zero(t, blobs())
		})
	}
}

func TestFullDiskAcknowledgesNothingAndLosesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.backend.stage(during(opCloneVM, func(context.Context, *Operation) error { w.disk.full.Store(true); return nil }))
		require.Equal(t, Creating, w.do(slot0, Create).State, "IDLE is not shown before it is saved")
		request := Request{Kind: Create, MachineID: slot1, Token: Token{"s", 1, 1}}
		_, err := w.Begin(request)
		require.ErrorContains(t, err, "no space left")
		require.Equal(t, Speculative, w.do(slot1).State)
		require.Equal(t, []string{slot0}, w.backend.ids())

		w.backend.stage(nil)
		w.disk.full.Store(false)
		w.pass(time.Minute)
		require.Equal(t, Idle, w.do(slot0).State)
		_, err = w.Begin(request)
		require.NoError(t, err, "the unsaved token left no mark")
	})
}

func TestFenceMarksAreBounded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		call := func(id, shard string) error {
			_, err := w.Begin(Request{Kind: Drain, MachineID: id, Token: Token{shard, 1, 1}})
			return err
		}
		for i := range maxMarksPerMachine + 5 {
			require.ErrorIs(t, call(slot0, fmt.Sprint(i)), ErrWrongState)
		}
		require.Len(t, w.do(slot0).Marks, maxMarksPerMachine)
		for i := range maxUnlisted + 5 {
			require.ErrorIs(t, call(fmt.Sprint(i), "s"), ErrNotFound)
		}
		w.restart()
		require.Len(t, w.fleet.entries, maxUnlisted+3)
		require.ErrorIs(t, call("5", "s"), ErrFenced)
		require.ErrorIs(t, call("4", "s"), ErrNotFound)
	})
}
