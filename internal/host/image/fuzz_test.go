//go:build linux

package image

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzManifest(f *testing.F) {
	f.Add(`{"version":1,"sha256":"00","bytes":512,"virtual_bytes":512,"format":"raw"}`)
	f.Add(`{"version":2}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, manifestName), []byte(content), 0o600))
		if image, err := readManifest(dir); err != nil {
			require.ErrorContains(t, err, dir)
		} else {
			require.Contains(t, []Format{Raw, QCOW2}, image.Format, "it becomes the name of QEMU's driver")
			require.Positive(t, image.VirtualBytes)
		}
	})
}

// What qemu-img prints quotes the image, and ends up in an error.
func FuzzComplaint(f *testing.F) {
	f.Add("ERROR cluster 5 refcount=0\n", uint8(200))
	f.Fuzz(func(t *testing.T, line string, times uint8) {
		var complaint head
		for range times {
			n, err := complaint.Write([]byte(line))
			require.True(t, n == len(line) && err == nil)
		}
		require.LessOrEqual(t, len(complaint.String()), 512)
		require.NotContains(t, complaint.String(), "\n")
	})
}
