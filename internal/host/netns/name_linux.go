package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrNotMounted means that the name is a plain file, as after a reboot or an interrupted Bind.
var ErrNotMounted = errors.New("no namespace is mounted there")

func pathOf(dir, name string) (string, error) {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return "", fmt.Errorf("%q cannot name a network namespace", name)
	}
	return filepath.Join(dir, name), nil
}

// Open opens a named namespace. If there is none, the error wraps fs.ErrNotExist or ErrNotMounted.
func Open(dir, name string) (*os.File, error) {
	path, err := pathOf(dir, name)
	if err != nil {
		return nil, err
	}
	ns, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	if err = unix.Fstatfs(int(ns.Fd()), &stat); err == nil && stat.Type != unix.NSFS_MAGIC {
		err = ErrNotMounted
	}
	if err != nil {
		ns.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return ns, nil
}

// Bind names ns, as `ip netns` does. The file under the mount holds mark from its first moment, so that Marked can
// tell whose it is if the mount is lost. A name that is taken is refused with fs.ErrExist.
func Bind(ns *os.File, dir, name, mark string) error {
	path, err := pathOf(dir, name)
	if err != nil {
		return err
	}
	if err := prepare(dir); err != nil {
		return fmt.Errorf("preparing %s for network namespaces: %w", dir, err)
	}
	if err := createMarked(path, mark); err != nil {
		return fmt.Errorf("creating %s: %w", path, err)
	}
	if err := unix.Mount(descriptorPath(ns), path, "", unix.MS_BIND, ""); err != nil {
		return errors.Join(fmt.Errorf("mounting a network namespace on %s: %w", path, err), os.Remove(path))
	}
	return nil
}

// Marked reports whether the name is a file that Bind made with this mark, and has nothing mounted on it.
func Marked(dir, name, mark string) bool {
	path := filepath.Join(dir, name)
	if info, err := os.Lstat(path); err != nil || info.Size() != int64(len(mark)) {
		return false
	}
	content, err := os.ReadFile(path)
	return err == nil && string(content) == mark
}

// Unbind removes a name, if it exists. The namespace goes once nothing else holds it.
func Unbind(dir, name string) error {
	path, err := pathOf(dir, name)
	if err != nil {
		return err
	}
	err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmounting %s: %w", path, err)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func descriptorPath(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

func createMarked(path, mark string) error {
	file, err := os.OpenFile(filepath.Dir(path), os.O_WRONLY|unix.O_TMPFILE, 0o444)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(mark); err != nil {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, descriptorPath(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}

var preparing sync.Mutex

// prepare makes the directory. The first `ip netns add` mounts /run/netns on itself, which would bury our mounts
// where they can never be removed, so we do that first.
func prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(dir); err != nil || resolved != "/run/netns" {
		return err
	}
	preparing.Lock()
	defer preparing.Unlock()
	if err := unix.Mount("", dir, "", unix.MS_SHARED, ""); !errors.Is(err, unix.EINVAL) {
		return err
	}
	if err := unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.Mount("", dir, "", unix.MS_SHARED|unix.MS_REC, "")
}
