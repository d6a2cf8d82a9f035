//go:build linux

package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	recordVersion = 1
	// recordSize is fixed, so that one write replaces a record whole.
	recordSize = 256
)

// ErrNotRunning means that the pid file is absent or that its process has ended.
var ErrNotRunning = errors.New("not running")

// record is the content of a pid file. It has a Token during a start, and a Pid after.
type record struct {
	Version int    `json:"version"`
	Boot    string `json:"boot"`
	Token   string `json:"token,omitempty"`
	Pid     int    `json:"pid,omitempty"`
	Started uint64 `json:"started,omitempty"`
}

var bootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// Find returns the live process that Start recorded in pidFile, or ErrNotRunning.
func Find(pidFile string) (*Process, error) {
	file, err := lockPidFile(pidFile, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, err
	}
	defer file.unlock()
	return file.find()
}

// lockedFile is a pid file that nobody else is using. A forked child shares the lock until it
// executes its program, so whoever gets the lock after a starter was killed sees the outcome.
type lockedFile struct{ *os.File }

func lockPidFile(path string, flags int) (lockedFile, error) {
	file, err := os.OpenFile(path, os.O_RDWR|flags, 0o600)
	if err != nil {
		return lockedFile{}, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		_ = file.Close()
		return lockedFile{}, fmt.Errorf("lock %s: %w", path, err)
	}
	return lockedFile{file}, nil
}

func (f lockedFile) unlock() {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}

// write does not sync: no process survives what would lose the record.
func (f lockedFile) write(r record) (err error) {
	r.Version = recordVersion
	if r.Boot, err = bootID(); err != nil {
		return err
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(fmt.Appendf(nil, "%-*s\n", recordSize-1, text), 0)
	return err
}

func (f lockedFile) find() (*Process, error) {
	text, err := io.ReadAll(io.NewSectionReader(f, 0, recordSize))
	if err != nil {
		return nil, err
	}
	if strings.Trim(string(text), "\x00") == "" { // new, or unwritten at a power cut
		return nil, ErrNotRunning
	}
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("pid file %s is damaged; end its process and remove it: %w", f.Name(), err)
	}
	if r.Version != recordVersion {
		return nil, fmt.Errorf("pid file %s has format %d, and this version reads %d", f.Name(), r.Version, recordVersion)
	}
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	if r.Boot != boot {
		return nil, ErrNotRunning
	}
	p := &Process{pid: r.Pid, started: r.Started}
	if r.Pid == 0 {
		if p, err = findByToken(r.Token); err != nil {
			return nil, err
		}
		if err := f.write(record{Pid: p.pid, Started: p.started}); err != nil {
			return nil, err
		}
	}
	pidfd, err := p.open()
	if err != nil {
		return nil, err
	}
	return p, pidfd.Close()
}
