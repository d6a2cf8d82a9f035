package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
)

var (
	buildsMu sync.Mutex
	builds   = map[string]error{}
)

// Binary builds ./cmd/NAME, once per test run, and returns its path. It has the race detector if the test has.
// The go command does not know that the test depends on the program, so run such tests with -count=1.
func Binary(t testing.TB, name string) string {
	t.Helper()
	Programs(t, "go")
	root, race := checkout(t), raceEnabled()
	path := filepath.Join(root, "build", "test", name)
	if race {
		path = filepath.Join(root, "build", "test-race", name)
	}

	buildsMu.Lock()
	defer buildsMu.Unlock()
	if _, done := builds[name]; !done {
		builds[name] = build(root, "./cmd/"+name, path, race)
	}
	if err := builds[name]; err != nil {
		t.Fatalf("building %s: %v", name, err)
	}
	return path
}

func build(root, pkg, path string, race bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Packages are tested side by side. The first builds; the others find the file up to date.
	lock, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", path, pkg)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
