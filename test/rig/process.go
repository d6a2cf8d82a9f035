// Package rig runs the built programs for end-to-end tests.
package rig

import (
	"bytes"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is generous because it only matters when a test fails.
const Patience = 2 * time.Minute

// Eventually polls until done says so, and fails the test with the last thing it saw if that takes too long.
func Eventually(t testing.TB, what string, done func() (ok bool, saw string)) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		ok, saw := done()
		if ok {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s; last saw: %s", what, saw)
		}
		time.Sleep(pause)
	}
}

// Process is a running program whose output is kept. It is killed when the test ends.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// Start runs cmd. The test fails if the program reports a data race.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return startWith(t, cmd, cmd.Start)
}

func startWith(t testing.TB, cmd *exec.Cmd, start func() error) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, time.Second
	if err := start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // Wait reports the exit code
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		log := p.Log()
		if race := regexp.MustCompile(`(?s)WARNING: DATA RACE.*?==================`).FindString(log); race != "" {
			t.Error(race)
		}
		if t.Failed() {
			t.Logf("end of the output of %v:\n%s", cmd.Args, log[max(0, len(log)-6000):])
		}
	})
	return p
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log is all the output so far.
func (p *Process) Log() string { return p.output.String() }

// AwaitLog waits for output that matches the pattern, and returns the submatches.
func (p *Process) AwaitLog(pattern string) (match []string) {
	p.t.Helper()
	wanted := regexp.MustCompile(pattern)
	Eventually(p.t, "output that matches "+pattern, func() (bool, string) {
		p.t.Helper()
		exited := p.Exited()
		if match = wanted.FindStringSubmatch(p.Log()); match == nil && exited {
			p.t.Fatalf("%s exited without printing %s", p.cmd.Path, pattern)
		}
		return match != nil, "no match"
	})
	return match
}

// Exited says whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.cmd.Path+" to exit", func() (bool, string) { return p.Exited(), "it runs" })
	return p.cmd.ProcessState.ExitCode()
}

// Signal does nothing to a process that has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stop asks for an orderly end, and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
