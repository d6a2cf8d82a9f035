//go:build linux

package process

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzStat(f *testing.F) {
	f.Add("qemu-system-x86")
	f.Add("a) S 1 2 3\n(")
	f.Fuzz(func(t *testing.T, name string) {
		parseStat([]byte(name))
		s, ok := parseStat([]byte("1 (" + name + ") S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27\n"))
		require.True(t, ok)
		require.Equal(t, stat{session: 6, started: 22, memory: 23, codeStart: 26}, s, "a process chooses its own name")
	})
}

// No process has the start time or the token of any seed, and Find only looks.
func FuzzPidFile(f *testing.F) {
	f.Add(`{"version":1,"boot":"BOOT","pid":SELF,"started":18446744073709551615}`)
	f.Add(`{"version":1,"boot":"BOOT","token":"none"}`)
	f.Add("\x00\x00")
	boot, err := bootID()
	require.NoError(f, err)
	path, filled := filepath.Join(f.TempDir(), "pid"), strings.NewReplacer("BOOT", boot, "SELF", fmt.Sprint(os.Getpid()))
	f.Fuzz(func(t *testing.T, content string) {
		content = filled.Replace(content)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		if p, err := Find(path); err == nil {
			require.Contains(t, content, fmt.Sprint(p.started), "a pid alone names no process")
		} else if !errors.Is(err, ErrNotRunning) {
			require.ErrorContains(t, err, path)
		}
	})
}
