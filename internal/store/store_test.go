package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func contents(t *testing.T, s Store, prefix string) (pairs []string) {
	require.NoError(t, s.Scan(prefix, func(key string, value []byte) error {
		pairs = append(pairs, key+"="+string(value))
		return nil
	}))
	return pairs
}

func testStore(t *testing.T, s Store) {
	require.NoError(t, s.Commit(Change{"b/2", []byte("x")}, Change{"b/1", []byte("y")}, Change{"a", []byte("z")}, Change{"c", []byte("z")}))
	require.NoError(t, s.Commit(Change{Key: "a"}, Change{Key: "never set"}))
	require.Equal(t, []string{"b/1=y", "b/2=x"}, contents(t, s, "b/"))
	value, err := s.Get("a")
	require.NoError(t, err)
	require.Nil(t, value)

	var writers sync.WaitGroup
	for i := range 100 {
		writers.Go(func() {
			key := fmt.Sprint("n/", i)
			assert.NoError(t, s.Commit(Change{key, []byte(key)}))
			value, err := s.Get(key)
			assert.NoError(t, err)
			assert.Equal(t, key, string(value))
		})
	}
	writers.Wait()

	require.NoError(t, ClaimFormat(s, "one", 2))
	require.NoError(t, ClaimFormat(s, "one", 3))
	require.ErrorContains(t, ClaimFormat(s, "one", 1), "run a newer Drover")
	require.ErrorContains(t, ClaimFormat(s, "other", 2), `"one/2"`)
}

func TestMemory(t *testing.T) { testStore(t, &Memory{}) }

func TestBolt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state.db")
	s, err := OpenBolt(path)
	require.NoError(t, err)
	testStore(t, s)
	_, err = OpenBolt(path)
	require.ErrorContains(t, err, "locked by another process")
	require.Error(t, s.Commit(Change{"n/half", []byte("x")}, Change{"", []byte("bbolt refuses an empty key")}))
	require.NoError(t, s.Close())

	s, err = OpenBolt(path)
	require.NoError(t, err)
	defer s.Close()
	require.Len(t, contents(t, s, "n/"), 100)
}

func TestEveryMemberOfAGroupHearsOfItsFailure(t *testing.T) {
	broken := errors.New("broken")
	g := grouper{write: func([]Change) error { return broken }}
	var writers sync.WaitGroup
	for range 50 {
		writers.Go(func() { assert.ErrorIs(t, g.commit([]Change{{Key: "k"}}), broken) })
	}
	writers.Wait()
}

func TestSealer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	first, err := OpenSealer(path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())

	second, err := OpenSealer(path)
	require.NoError(t, err)
	sealed := first.Seal([]byte("secret"), "one")
	secret, err := second.Unseal(sealed, "one")
	require.NoError(t, err)
	require.Equal(t, "secret", string(secret))
	_, err = second.Unseal(sealed, "another")
	require.Error(t, err)

	require.NoError(t, os.WriteFile(path, []byte("abcd"), 0o600))
	_, err = OpenSealer(path)
	require.ErrorContains(t, err, "64 hexadecimal digits")
}
