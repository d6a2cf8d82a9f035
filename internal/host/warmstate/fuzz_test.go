//go:build linux

package warmstate

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/host/qemu"
)

func memoryOf(t testing.TB, content []byte) *os.File {
	file, err := NewMemory(int64(len(content)))
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.Write(content)
	require.NoError(t, err)
	return file
}

func FuzzManifest(f *testing.F) {
	dir, file := filepath.Join(f.TempDir(), "state"), memoryOf(f, []byte("memory"))
	require.NoError(f, Write(f.Context(), dir, platform, qemu.Snapshot{Memory: file, Devices: []byte("devices")}, file))
	good, err := Load(f.Context(), dir, platform)
	require.NoError(f, err)
	defer good.Close()
	seed, err := os.ReadFile(good.path(manifestName))
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, content []byte) {
		require.NoError(t, os.WriteFile(good.path(manifestName), content, 0o600))
		if state, err := Load(t.Context(), dir, platform); err == nil {
			defer state.Close()
			state.manifest.DiskSum = good.manifest.DiskSum // which each Clone checks
			require.Equal(t, good.manifest, state.manifest)
		}
	})
}

// Each byte of the input begins a quarter of a page.
func FuzzSparseCopy(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x00\x02"))
	f.Fuzz(func(t *testing.T, marks []byte) {
		const step = pageBytes / 4
		content := make([]byte, len(marks)*step)
		for i, mark := range marks {
			content[i*step] = mark
		}
		sparse, err := NewMemory(int64(len(content)))
		require.NoError(t, err)
		defer sparse.Close()
		sum, err := copySparse(t.Context(), sparse, memoryOf(t, content))
		require.NoError(t, err)
		copied, err := io.ReadAll(io.NewSectionReader(sparse, 0, int64(len(content))))
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, copied))
		again, err := copySparse(t.Context(), memoryOf(t, copied), sparse)
		require.NoError(t, err)
		require.Equal(t, sum, again, "holes and written zeros must count alike")
	})
}
