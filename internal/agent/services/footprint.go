//go:build linux

package services

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const maxLogSize = 512 << 10

// frugalRuntime is the environment that keeps a helper small, and a flood from one VPC on one processor.
var frugalRuntime = []string{"GOMAXPROCS=1", "GOGC=25", "GODEBUG=disablethp=1"}

// boundedLog starts its file, which is open for appending, afresh when it is full.
type boundedLog struct{ file *os.File }

func (l boundedLog) Write(line []byte) (int, error) {
	if info, err := l.file.Stat(); err == nil && info.Size()+int64(len(line)) > maxLogSize && l.file.Truncate(0) == nil {
		fmt.Fprintln(l.file, "the log was full; earlier lines were dropped")
	}
	return l.file.Write(line)
}

// shedMemory gives back, once the helper has settled, what initialising the whole agent's binary has touched.
func shedMemory() {
	time.Sleep(250 * time.Millisecond)
	debug.FreeOSMemory()
	self, _ := os.Readlink("/proc/self/exe")
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var rights string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &rights); err != nil || self == "" || !strings.HasSuffix(line, self+"\n") {
			continue
		}
		// Code is never written to, so a page that is needed again comes back from the file unchanged.
		if rights == "r-xp" {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
