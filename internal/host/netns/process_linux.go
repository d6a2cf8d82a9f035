package netns

import (
	"os"
	"path/filepath"
	"syscall"
)

// OfProcesses lists the namespaces in which processes live, named or not. Each comes as the paths under /proc that
// open it, of which any may be stale by the time it is used.
func OfProcesses() [][]string {
	paths, _ := filepath.Glob("/proc/[0-9]*/ns/net") // fails only on a bad pattern
	byInode := map[uint64][]string{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			inode := info.Sys().(*syscall.Stat_t).Ino
			byInode[inode] = append(byInode[inode], path)
		}
	}
	var namespaces [][]string
	for _, paths := range byInode {
		namespaces = append(namespaces, paths)
	}
	return namespaces
}
