// Package storetest checks what is relied on in every store.
package storetest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/store"
)

// Put is a change that sets a key.
func Put(key, value string) store.Change { return store.Change{Key: key, Value: []byte(value)} }

// Contents are the keys under a prefix, each as key=value.
func Contents(t *testing.T, s store.Store, prefix string) (pairs []string) {
	require.NoError(t, s.Scan(prefix, func(key string, value []byte) error {
		pairs = append(pairs, key+"="+string(value))
		return nil
	}))
	return pairs
}

// Run checks an empty store, and leaves 100 keys under n/ in it.
func Run(t *testing.T, s store.Store) {
	require.NoError(t, s.Commit(Put("b/2", "x"), Put("b/1", "y"), Put("a", "z"), Put("c", "z")))
	require.NoError(t, s.Commit(store.Change{Key: "a"}, store.Change{Key: "never set"}))
	require.Equal(t, []string{"b/1=y", "b/2=x"}, Contents(t, s, "b/"))
	value, err := s.Get("a")
	require.NoError(t, err)
	require.Nil(t, value)

	var writers sync.WaitGroup
	for i := range 100 {
		writers.Go(func() {
			key := fmt.Sprint("n/", i)
			assert.NoError(t, s.Commit(Put(key, key)))
			value, err := s.Get(key)
			assert.NoError(t, err)
			assert.Equal(t, key, string(value))
		})
	}
	// These are too large to share a write.
	for i := range 3 {
		writers.Go(func() { assert.NoError(t, s.Commit(Put(fmt.Sprint("large/", i), strings.Repeat("x", 1<<20)))) })
	}
	writers.Wait()

	require.NoError(t, store.ClaimFormat(s, "one", 2))
	require.NoError(t, store.ClaimFormat(s, "one", 3))
	require.ErrorContains(t, store.ClaimFormat(s, "one", 1), "run a newer Drover")
	require.ErrorContains(t, store.ClaimFormat(s, "other", 2), `"one/2"`)
}
