//go:build linux

package services

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxLogSize = 512 << 10
	shedDelay  = 500 * time.Millisecond
)

// frugalRuntime is the environment that keeps a helper small, and a flood from one VPC on one processor.
// A build with the race detector would also linger for a second at each stop.
var frugalRuntime = []string{"GOMAXPROCS=1", "GOGC=50", "GODEBUG=disablethp=1", "GORACE=atexit_sleep_ms=0"}

// boundedLog starts its file, which is open for appending, afresh when it is full.
type boundedLog struct{ file *os.File }

func (l boundedLog) Write(line []byte) (int, error) {
	if info, err := l.file.Stat(); err == nil && info.Size()+int64(len(line)) > maxLogSize && l.file.Truncate(0) == nil {
		fmt.Fprintln(l.file, "the log was full; earlier lines were dropped")
	}
	return l.file.Write(line)
}

// shedder gives memory back soon after any activity, even if that never ceases. Writing to it counts as activity.
type shedder struct{ due atomic.Bool }

func (s *shedder) schedule() {
	if s.due.CompareAndSwap(false, true) {
		time.AfterFunc(shedDelay, func() {
			s.due.Store(false)
			shedMemory()
		})
	}
}

func (s *shedder) Write(line []byte) (int, error) {
	s.schedule()
	return len(line), nil
}

// shedMemory frees the heap, and unmaps the pages of the agent's binary, most of which only its initialisation touched.
// Those that are needed again come back from the page cache.
func shedMemory() {
	ranges := unmodifiedRanges()
	debug.FreeOSMemory()
	for _, r := range ranges {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, r.start, r.end-r.start, unix.MADV_DONTNEED)
	}
}

type addressRange struct{ start, end uintptr }

// unmodifiedRanges are the read-only parts of the binary that are in memory exactly as they are in the file.
var unmodifiedRanges = sync.OnceValue(func() []addressRange {
	self, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return nil
	}
	smaps, _ := os.ReadFile("/proc/self/smaps")
	return unmodifiedIn(string(smaps), self)
})

func unmodifiedIn(smaps, program string) (ranges []addressRange) {
	var candidate addressRange
	for line := range strings.Lines(smaps) {
		if strings.HasSuffix(line, program+"\n") {
			if _, err := fmt.Sscanf(line, "%x-%x r-", &candidate.start, &candidate.end); err != nil {
				candidate = addressRange{}
			}
		} else if modified, found := strings.CutPrefix(line, "Anonymous:"); found {
			if candidate.start < candidate.end && strings.TrimSpace(modified) == "0 kB" {
				ranges = append(ranges, candidate)
			}
			candidate = addressRange{}
		}
	}
	return ranges
}
