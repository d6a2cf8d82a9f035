//go:build linux

package image

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"drover/internal/testenv"
)

// qemuImg runs in dir, with arguments split at spaces.
func qemuImg(t *testing.T, dir, args string) {
	t.Helper()
	testenv.Programs(t, "qemu-img")
	cmd := exec.Command("qemu-img", strings.Fields(args)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func TestOverlayInsideAllowedDirectories(t *testing.T) {
	t.Parallel()
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	qemuImg(t, dir, "create -f raw base 1M")
	qemuImg(t, dir, "create -f qcow2 -o compat=0.10 -b base -F raw middle")
	qemuImg(t, dir, "create -f qcow2 -b "+dir+"/middle -F qcow2 top 2M")
	dirs := Dirs{link}

	info, err := dirs.Inspect(t.Context(), link+"/top")
	require.NoError(t, err)
	assert.Equal(t, Info{dir + "/top", QCOW2, 2 << 20, []Backing{{dir + "/middle", QCOW2}, {dir + "/base", Raw}}}, info)

	chain, err := dirs.Open(info)
	require.NoError(t, err)
	require.Len(t, chain, 3)
	for depth, access := range []int{os.O_RDWR, os.O_RDONLY, os.O_RDONLY} {
		flags, err := unix.FcntlInt(chain[depth].File.Fd(), unix.F_GETFL, 0)
		require.NoError(t, err)
		assert.Equal(t, access, flags&unix.O_ACCMODE)
	}
	require.NoError(t, chain.Close())

	qemuImg(t, dir, "rebase -u -b base -F raw top")
	_, err = dirs.Open(info)
	assert.ErrorContains(t, err, "other files than when it was attached")
}

func TestRefusedDisks(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	dir, marker := root+"/disks", write(t, root+"/disks-marker", make([]byte, 512))
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, os.Symlink(marker, dir+"/link"))
	require.NoError(t, unix.Mkfifo(dir+"/fifo", 0o600))
	write(t, dir+"/empty", nil)
	write(t, dir+"/short", []byte(qcow2Magic))
	for _, args := range []string{
		"-f qcow2 -b " + marker + " -F raw backed", "-f qcow2 -b ../disks-marker -F raw dotted", "-f qcow2 -b link -F raw linked",
		"-f qcow2 -u -b json:{} -F raw protocol", "-f qcow2 -u -b loop -F qcow2 ./loop", "-f qcow2 -o data_file=data split",
		"-f vmdk -o subformat=monolithicFlat vmdk", "-f qcow2 -u -b vmdk -F vmdk onvmdk", "-f qed qed",
	} {
		qemuImg(t, dir, "create "+args+" 1M")
	}
	for name, why := range map[string]string{
		"link": "outside", "../disks-marker": "outside", "../absent": "outside", "backed": "outside", "dotted": "outside", "linked": "outside",
		"fifo": "neither", ".": "neither", "empty": "0 bytes", "short": "damaged", "protocol": "not a plain file name", "loop": "loops",
		"split": "external file", "vmdk": "VMDK", "onvmdk": "vmdk", "qed": "QED",
	} {
		_, err := Dirs{dir}.Inspect(t.Context(), dir+"/"+name)
		assert.ErrorIs(t, err, ErrNotAllowed, name)
		assert.ErrorContains(t, err, why, name)
	}
	_, err := Dirs{dir}.Inspect(t.Context(), dir+"/absent")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestOpenDistrustsWhatChangedSinceInspect(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	dirs, disk := Dirs{dir}, write(t, dir+"/disk", make([]byte, 512))
	info, err := dirs.Inspect(t.Context(), disk)
	require.NoError(t, err)

	// The guest writes a header that points at a neighbour's disk.
	qemuImg(t, dir, "create -f raw neighbour 1M")
	qemuImg(t, dir, "create -f qcow2 -b neighbour -F raw disk")
	chain, err := dirs.Open(info)
	require.NoError(t, err)
	defer chain.Close()
	require.Len(t, chain, 1)
	assert.Equal(t, Raw, chain[0].Format)
	named, err := dirs.Inspect(t.Context(), write(t, dir+"/disk.raw", read(t, disk)))
	require.NoError(t, err)
	assert.Equal(t, Raw, named.Format)

	require.NoError(t, os.Remove(disk))
	require.NoError(t, os.Symlink(write(t, t.TempDir()+"/marker", []byte("secret")), disk))
	_, err = dirs.Open(info)
	assert.ErrorIs(t, err, ErrNotAllowed)
}

func FuzzHeader(f *testing.F) {
	valid := make([]byte, 512)
	copy(valid, qcow2Magic+"\x00\x00\x00\x02")
	valid[23], valid[28] = 16, 1
	f.Add(valid)
	f.Fuzz(func(t *testing.T, content []byte) {
		h, err := readHeader(bytes.NewReader(content), int64(len(content)), "")
		if err != nil {
			require.ErrorIs(t, err, ErrNotAllowed)
		} else {
			require.Positive(t, h.virtualBytes)
		}
	})
}
