//go:build linux

package services

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// access is who may use a file.
type access struct {
	uid, gid int
	mode     fs.FileMode
}

func private() access { return access{os.Geteuid(), os.Getegid(), 0o600} }

// searchable is the same access for a directory.
func (a access) searchable() access {
	a.mode |= fs.ModeDir | a.mode&0o444>>2
	return a
}

func (a access) check(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if (access{int(owner.Uid), int(owner.Gid), info.Mode() &^ fs.ModeSetgid}) != a {
		return fmt.Errorf("%s has the wrong owner or mode", path)
	}
	return nil
}

func (a access) grant(path string) error {
	return errors.Join(os.Chown(path, a.uid, a.gid), os.Chmod(path, a.mode.Perm()))
}

func ensureDir(path string, who access) error {
	if who = who.searchable(); who.check(path) == nil {
		return nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return who.grant(path)
}

func checkFile(path string, want []byte, who access) error {
	if err := who.check(path); err != nil {
		return err
	}
	content, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(content, want) {
		return fmt.Errorf("%s has been changed", path)
	}
	return err
}

// ensureFile replaces a file at once if it differs. It does not sync: all of these are made again after a reboot.
func ensureFile(path string, content []byte, who access) error {
	if checkFile(path, content, who) == nil {
		return nil
	}
	temp := path + ".new"
	err := os.WriteFile(temp, content, 0o600)
	if err == nil {
		err = who.grant(temp)
	}
	if err == nil {
		return os.Rename(temp, path)
	}
	return errors.Join(err, removeFile(temp))
}

func ensureLink(path, target string) error {
	if present, _ := os.Readlink(path); present == target {
		return nil
	}
	if err := removeFile(path); err != nil {
		return err
	}
	return os.Symlink(target, path)
}

func removeFile(path string) error { return unlessMissing(os.Remove(path)) }

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
