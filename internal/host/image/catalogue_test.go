//go:build linux

package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newCatalogue also returns its allowed directory, which holds the same disk as "raw" and "qcow2".
func newCatalogue(t *testing.T) (Catalogue, string) {
	t.Helper()
	dir := t.TempDir()
	write(t, dir+"/raw", append(bytes.Repeat([]byte("data"), 1<<17), make([]byte, 1<<19)...))
	qemuImg(t, dir, "convert -O qcow2 raw qcow2")
	return Catalogue{Dir: t.TempDir(), Allowed: Dirs{dir}}, dir
}

func assertEmpty(t *testing.T, c Catalogue) {
	t.Helper()
	entries, err := os.ReadDir(c.Dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestImportAndOverlay(t *testing.T) {
	t.Parallel()
	c, dir := newCatalogue(t)
	for _, format := range []Format{Raw, QCOW2} {
		source, disk := dir+"/"+string(format), dir+"/vm/a,b-"+string(format)
		content := read(t, source)
		want := Imported{fmt.Sprintf("%x", sha256.Sum256(content)), int64(len(content)), 1 << 20, format}
		require.NoError(t, os.MkdirAll(c.Dir+"/id.partial/disk", 0o700)) // as a crash would leave it
		var last [2]int64
		for _, source := range []string{source, dir + "/gone"} {
			got, err := c.Import(t.Context(), "id", source, strings.ToUpper(want.SHA256), func(done, total int64) { last = [2]int64{done, total} })
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		assert.Equal(t, [2]int64{want.Bytes, want.Bytes}, last)

		require.ErrorContains(t, c.CreateDisk(t.Context(), "id", disk, 512), "smaller than its image")
		require.NoError(t, c.CreateDisk(t.Context(), "id", disk, 0))
		qemuImg(t, dir, "compare raw "+disk)
		chain, err := c.OpenDisk("id", disk)
		require.NoError(t, err)
		assert.Equal(t, []Format{QCOW2, format}, []Format{chain[0].Format, chain[1].Format})
		require.NoError(t, chain.Close())

		write(t, disk, []byte("the guest's work"))
		require.NoError(t, c.CreateDisk(t.Context(), "id", disk, 0))
		assert.Equal(t, "the guest's work", string(read(t, disk)))
		require.NoError(t, c.Remove("id"))
		assertEmpty(t, c)
	}
}

func TestFailedImportKeepsContentThatLostItsManifest(t *testing.T) {
	t.Parallel()
	c, dir := newCatalogue(t)
	_, err := c.Import(t.Context(), "id", dir+"/raw", "", nil)
	require.NoError(t, err)
	require.NoError(t, os.Remove(c.Dir+"/id/image.json"))
	_, err = c.Import(t.Context(), "id", dir+"/gone", "", nil)
	require.Error(t, err)
	require.FileExists(t, c.Dir+"/id/disk", "VMs' disks rest on it")
	_, err = c.Import(t.Context(), "id", dir+"/raw", "", nil)
	require.NoError(t, err)
	require.NoError(t, c.Check("id"))
}

func TestBlankDisk(t *testing.T) {
	t.Parallel()
	c, dir := newCatalogue(t)
	require.Error(t, c.CreateDisk(t.Context(), "", dir+"/blank", 0))
	require.NoError(t, c.CreateDisk(t.Context(), "", dir+"/blank", 1000))
	info, err := c.Allowed.Inspect(t.Context(), dir+"/blank")
	require.NoError(t, err)
	assert.Equal(t, Info{Path: dir + "/blank", Format: QCOW2, VirtualBytes: 1024}, info)
	stat, err := os.Stat(info.Path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, stat.Mode())
}

func TestRefusedImportsLeaveNothing(t *testing.T) {
	t.Parallel()
	c, dir := newCatalogue(t)
	c.MaxBytes = 2 << 20
	qemuImg(t, dir, "create -f qcow2 -b raw -F raw backed")
	qemuImg(t, dir, "create -f qcow2 -o data_file=marker split 1M")
	qemuImg(t, dir, "create -f raw large 3M")
	write(t, dir+"/truncated", read(t, dir+"/qcow2")[:400<<10])
	write(t, dir+"/packed", []byte("\xfd7zXZ\x00..."))
	for source, why := range map[string]string{
		dir + "/backed": "backing file", dir + "/split": "external file", dir + "/large": "larger than", dir + "/truncated": "truncated or damaged",
		dir + "/packed": "xz", write(t, t.TempDir()+"/marker", []byte("x")): "outside", "file://" + dir + "/raw": "http(s)", "raw": "absolute",
	} {
		_, err := c.Import(t.Context(), "id", source, "", nil)
		assert.ErrorIs(t, err, ErrNotAllowed, source)
		assert.ErrorContains(t, err, why, source)
	}
	_, err := c.Import(t.Context(), "id", dir+"/raw", strings.Repeat("0", 64), nil)
	require.ErrorContains(t, err, "checksum mismatch")
	ctx, cancel := context.WithCancel(t.Context())
	_, err = c.Import(ctx, "id", dir+"/raw", "", func(int64, int64) { cancel() })
	require.ErrorIs(t, err, context.Canceled)
	require.Error(t, c.Remove(".."))
	assertEmpty(t, c)
}

func TestDownloadKeepsCredentialsSecret(t *testing.T) {
	t.Parallel()
	c, dir := newCatalogue(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "hush" || r.URL.Path == "/denied":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path == "/cut":
			w.Header().Set("Content-Length", "1000")
		case r.URL.Path == "/dropped":
			panic(http.ErrAbortHandler)
		default:
			http.ServeFile(w, r, dir+"/qcow2")
		}
	}))
	defer server.Close()
	base := strings.Replace(server.URL, "//", "//user:hush@", 1)
	for path, why := range map[string]string{"/denied": "403", "/cut": "unexpected EOF", "/dropped": "EOF", "/%zz": "valid http(s) URL"} {
		_, err := c.Import(t.Context(), "id", base+path+"?signature=hush", "", nil)
		require.ErrorContains(t, err, why)
		assert.NotContains(t, err.Error(), "hush")
	}
	assertEmpty(t, c)
	image, err := c.Import(t.Context(), "id", base+"/image", "", nil)
	require.NoError(t, err)
	assert.Equal(t, QCOW2, image.Format)
}
