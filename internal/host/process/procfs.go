//go:build linux

package process

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const tokenVariable = "DROVER_PROCESS="

// stat is part of /proc/PID/stat.
type stat struct {
	session, started, memory, codeStart uint64
}

func readStat(pid int) (stat, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return stat{}, ErrNotRunning
	} else if err != nil {
		return stat{}, err
	}
	s, ok := parseStat(text)
	if !ok {
		return stat{}, fmt.Errorf("/proc/%d/stat has too few fields", pid)
	}
	return s, nil
}

func parseStat(text []byte) (s stat, ok bool) {
	// The second field is the program's name in brackets, and may hold anything.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) < 24 {
		return stat{}, false
	}
	field := func(number int) uint64 { // as proc(5) numbers them
		n, _ := strconv.ParseUint(fields[number-3], 10, 64)
		return n
	}
	return stat{session: field(6), started: field(22), memory: field(23), codeStart: field(26)}, true
}

// loading is true in the middle of execve, when the environment cannot be read yet.
func (s stat) loading() bool { return s.memory != 0 && s.codeStart == 0 }

func identify(pid int) (*Process, error) {
	s, err := readStat(pid)
	return &Process{pid: pid, started: s.started}, err
}

// findByToken finds a process whose starter died before it could record the pid.
func findByToken(token string) (*Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		s, err := readStat(pid)
		for tries := 0; err == nil && s.loading() && tries < 1000; tries++ {
			time.Sleep(10 * time.Millisecond)
			s, err = readStat(pid)
		}
		// Its children inherit the token, but do not lead the session.
		if err != nil || s.session != uint64(pid) {
			continue
		}
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if slices.Contains(strings.Split(string(environment), "\x00"), tokenVariable+token) {
			return &Process{pid: pid, started: s.started}, nil
		}
	}
	return nil, ErrNotRunning
}
