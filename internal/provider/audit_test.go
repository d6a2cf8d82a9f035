package provider

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// backUp returns what restarts the provider on its state as it is now.
func (w *world) backUp() (restore func()) {
	backup, err := w.Backup()
	require.NoError(w.t, err)
	return func() {
		w.config.Store, err = ReadBackup(backup)
		require.NoError(w.t, err)
		w.restart()
	}
}

func TestRestoreSparesANodeThatWasThenClaimingItsSpare(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.keepSpares(1)
		w.backend.stage(during("Claim", slowly))
		w.do(slot0, Create)
		restore := w.backUp()
		w.pass(time.Minute)
		serving := w.do(slot0, Configure).vm()

		restore()
		w.pass(time.Hour)
		require.Equal(t, Configured, w.do(slot0).State)
		require.Equal(t, serving, w.backend.vms[slot0].VM)
		require.Len(t, w.spareVMs(), 1)
	})
}

func TestRestoreResumesADrainOnlyWithinItsTime(t *testing.T) {
	for age, want := range map[time.Duration]State{0: Idle, time.Hour: Configured} {
		inWorld(t, func(t *testing.T, w *world) {
			w.backend.stage(during(opDrain, slowly))
			w.do(slot0, Create, Configure, Drain)
			restore := w.backUp()
			if w.pass(age); age > 0 {
				w.do(slot0, Configure) // for the same cluster
			}
			restore()
			w.pass(time.Hour)
			require.Equal(t, want, w.do(slot0).State)
		})
	}
}

func TestRestoreDoesNotCallAVMIdleThatItCannotSee(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(slot0, Create)
		w.do(slot1, Create)
		restore := w.backUp()
		w.do(slot0, Configure)
		w.backend.edit(func() { w.backend.unseen = slot0 })
		restore()
		w.pass(time.Hour)
		require.Equal(t, map[string]State{slot0: Failed, slot1: Idle, slot2: Speculative}, w.states())
		require.Equal(t, []string{slot0, slot1}, w.backend.ids())
	})
}
