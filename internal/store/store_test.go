package store_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/store"
	"drover/internal/store/storetest"
)

func TestMemory(t *testing.T) { storetest.Run(t, &store.Memory{}) }

func TestBolt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state.db")
	s, err := store.OpenBolt(path)
	require.NoError(t, err)
	storetest.Run(t, s)
	_, err = store.OpenBolt(path)
	require.ErrorContains(t, err, "locked by another process")
	require.Error(t, s.Commit(storetest.Put("n/half", "x"), storetest.Put("", "bbolt refuses an empty key")))
	require.NoError(t, s.Close())

	s, err = store.OpenBolt(path)
	require.NoError(t, err)
	defer s.Close()
	require.Len(t, storetest.Contents(t, s, "n/"), 100)
}

func TestEveryMemberOfAGroupHearsOfItsFailure(t *testing.T) {
	broken := errors.New("broken")
	g := store.Grouper{Write: func([]store.Change) error { return broken }}
	var writers sync.WaitGroup
	for range 50 {
		writers.Go(func() { assert.ErrorIs(t, g.Commit(store.Change{Key: "k"}), broken) })
	}
	writers.Wait()
}

func TestSealer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	first, err := store.OpenSealer(path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())

	second, err := store.OpenSealer(path)
	require.NoError(t, err)
	sealed := first.Seal([]byte("secret"), "one")
	secret, err := second.Unseal(sealed, "one")
	require.NoError(t, err)
	require.Equal(t, "secret", string(secret))
	_, err = second.Unseal(sealed, "another")
	require.Error(t, err)

	require.NoError(t, os.WriteFile(path, []byte("abcd"), 0o600))
	_, err = store.OpenSealer(path)
	require.ErrorContains(t, err, "64 hexadecimal digits")
}

// failing refuses every commit after the first few.
type failing struct {
	store.Store
	left int
}

func (f *failing) Commit(changes ...store.Change) error {
	if f.left--; f.left < 0 {
		return errors.New("disk full")
	}
	return f.Store.Commit(changes...)
}

func TestBackupIsWholeOrRefused(t *testing.T) {
	source := &store.Memory{}
	storetest.Run(t, source)
	backup, err := store.Backup(source)
	require.NoError(t, err)
	for _, length := range []int{0, 20, len(backup) / 2, len(backup) - 1} {
		_, err := store.ReadBackup(bytes.NewReader(backup[:length]))
		require.Error(t, err, length)
	}
	content, err := store.ReadBackup(bytes.NewReader(backup))
	require.NoError(t, err)

	target := &store.Memory{}
	require.Error(t, store.Copy(&failing{target, 2}, content))
	require.ErrorContains(t, store.ClaimFormat(target, "one", 2), "interrupted")
	require.NoError(t, store.Copy(target, content))
	require.Equal(t, storetest.Contents(t, source, ""), storetest.Contents(t, target, ""))
	require.ErrorContains(t, store.Copy(target, content), "already holds state")
}

func FuzzReadBackup(f *testing.F) {
	source := &store.Memory{}
	require.NoError(f, source.Commit(storetest.Put("key", "value")))
	seed, err := store.Backup(source)
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, backup []byte) {
		if content, err := store.ReadBackup(bytes.NewReader(backup)); err == nil {
			_, err := store.Backup(content)
			require.NoError(t, err)
		}
	})
}
