package netns_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/internal/host/netns"
	"drover/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

func TestNoThreadStaysBehind(t *testing.T) {
	ns := testenv.Namespace(t, t.TempDir(), "away")
	home, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	var visits sync.WaitGroup
	for i := range 200 {
		do := netns.Do
		if i%4 == 0 {
			do = netns.DoWithNoWayBack
		}
		visits.Go(func() {
			assert.NoError(t, do(ns, func() error {
				here, err := os.Readlink("/proc/thread-self/ns/net")
				assert.NotEqual(t, home, here)
				assert.NotEqual(t, unix.Getpid(), unix.Gettid())
				return err
			}))
		})
	}
	visits.Wait()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		threads, _ := filepath.Glob("/proc/self/task/*/ns/net")
		assert.NotEmpty(t, threads)
		for _, thread := range threads {
			here, _ := os.Readlink(thread)
			assert.Equal(t, home, here)
		}
	}, 30*time.Second, 10*time.Millisecond)
}

func TestMarkOutlastsTheMount(t *testing.T) {
	dir := t.TempDir()
	ns := testenv.Namespace(t, dir, "first")
	require.ErrorIs(t, netns.Bind(ns, dir, "first", "mine"), os.ErrExist)
	require.ErrorContains(t, netns.Bind(ns, dir, "../out", "mine"), "cannot name")
	require.NoError(t, netns.Bind(ns, dir, "second", "mine"))

	require.NoError(t, unix.Unmount(filepath.Join(dir, "second"), 0))
	_, err := netns.Open(dir, "second")
	require.ErrorIs(t, err, netns.ErrNotMounted)
	assert.True(t, netns.Marked(dir, "second", "mine"))
	assert.False(t, netns.Marked(dir, "second", "ours"))

	require.NoError(t, netns.Unbind(dir, "second"))
	_, err = netns.Open(dir, "second")
	require.ErrorIs(t, err, os.ErrNotExist)
}
