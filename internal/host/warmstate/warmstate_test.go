//go:build linux

package warmstate

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/host/qemu"
)

var platform = qemu.Platform{QEMU: "7.2", Accel: "tcg"}

// save writes a state whose memory and disk both have content: runs across chunks, holes, and half a page at the end.
func save(t *testing.T) (dir string, content []byte) {
	t.Helper()
	content = make([]byte, 3<<20+pageBytes/2)
	for _, at := range []int{0, 2 * pageBytes, 1<<20 - 1, 1 << 20, len(content) - 1} {
		content[at] = 1
	}
	file, err := NewMemory(int64(len(content)))
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(content)
	require.NoError(t, err)
	dir = filepath.Join(t.TempDir(), "state")
	require.NoError(t, Write(t.Context(), dir, platform, qemu.Snapshot{Memory: file, Devices: []byte("devices")}, file))
	return dir, content
}

func clone(t *testing.T, dir string, on qemu.Platform) (snapshot qemu.Snapshot, disk string, err error) {
	state, err := Load(t.Context(), dir, on)
	if err != nil {
		return snapshot, "", err
	}
	defer state.Close()
	disk = filepath.Join(t.TempDir(), "vm", "disk")
	snapshot, err = state.Clone(t.Context(), on, disk)
	return snapshot, disk, err
}

func TestACloneOutlivesItsStateAndCannotChangeIt(t *testing.T) {
	dir, content := save(t)
	snapshot, diskPath, err := clone(t, dir, platform)
	require.NoError(t, err)
	defer snapshot.Memory.Close()
	require.NoError(t, Remove(dir))

	memory, err := io.ReadAll(snapshot.Memory)
	require.NoError(t, err)
	disk, err := os.ReadFile(diskPath)
	require.NoError(t, err)
	require.True(t, bytes.Equal(content, memory) && bytes.Equal(content, disk))
	require.Equal(t, "devices", string(snapshot.Devices))
	_, err = syscall.Mmap(int(snapshot.Memory.Fd()), 0, pageBytes, syscall.PROT_WRITE, syscall.MAP_SHARED)
	require.Error(t, err)
}

func TestAnyMissingOrDamagedFileIsNamed(t *testing.T) {
	for _, name := range []string{manifestName, memoryName, devicesName, diskName} {
		for _, spoil := range []func(path string) error{
			os.Remove,
			func(path string) error { return os.Truncate(path, 3) },
			func(path string) error {
				content, _ := os.ReadFile(path)
				content[len(content)-1] ^= 2
				return os.WriteFile(path, content, 0o600)
			},
		} {
			dir, _ := save(t)
			require.NoError(t, spoil(filepath.Join(dir, name)))
			_, _, err := clone(t, dir, platform)
			require.ErrorContains(t, err, filepath.Join(dir, name))
		}
	}
}

func TestAnotherPlatformOrFormatIsRefused(t *testing.T) {
	dir, _ := save(t)
	for want, other := range map[string]qemu.Platform{
		"another QEMU":    {QEMU: "8.2", Accel: "tcg"},
		"saved under tcg": {QEMU: "7.2", Accel: "kvm"},
		"processor":       {QEMU: "7.2", Accel: "tcg", Processor: "newer"},
	} {
		_, err := Load(t.Context(), dir, other)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, manifestName), []byte(`{"version": 2}`), 0o600))
	_, err := Load(t.Context(), dir, platform)
	require.ErrorContains(t, err, "format 2")
}
