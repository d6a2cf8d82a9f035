// Package demo takes one machine through its life with the real programs, and shows each step.
package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"mvdan.cc/sh/v3/syntax"
)

// stage is a scratch directory and the programs that run in it.
type stage struct {
	dir   string
	stops []func()

	mu  sync.Mutex
	out io.Writer
}

func newStage(out io.Writer) (*stage, error) {
	dir, err := os.MkdirTemp("", "drover-demo-")
	return &stage{dir: dir, out: out}, err
}

// stop ends the programs, last first.
func (s *stage) stop() {
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
	s.stops = nil
}

// conclude has the last word, after the programs'.
func (s *stage) conclude() {
	s.stop()
	s.say("\nThe machine went through its whole life, and its VM is gone.")
}

// close stops the programs and removes their files.
func (s *stage) close() error {
	s.stop()
	return os.RemoveAll(s.dir)
}

func (s *stage) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(s.out, format+"\n", args...)
}

func (s *stage) path(name string) string { return filepath.Join(s.dir, name) }

// start runs a program, shows its output under a name, and returns the submatches of the first line that matches ready.
func (s *stage) start(ctx context.Context, name string, ready *regexp.Regexp, cmd *exec.Cmd) ([]string, error) {
	s.say("\n$ %s", commandLine(cmd.Args))
	output, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout = cmd.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	matched, ended := make(chan []string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if routineRequest.MatchString(lines.Text()) {
				continue
			}
			s.say("  %s | %s", name, timestamp.ReplaceAllString(lines.Text(), ""))
			if match := ready.FindStringSubmatch(lines.Text()); match != nil && len(matched) == 0 {
				matched <- match
			}
		}
	}()
	s.stops = append(s.stops, func() {
		// These fail only for a program that has ended, and that has been reported.
		_ = cmd.Process.Signal(syscall.SIGTERM)
		impatience := time.AfterFunc(20*time.Second, func() { _ = cmd.Process.Kill() })
		defer impatience.Stop()
		<-ended
		_ = cmd.Wait()
	})
	select {
	case match := <-matched:
		return match, nil
	case <-ended:
		return nil, errors.New(name + " ended before it was ready; its output above says why")
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for %s: %w", name, ctx.Err())
	}
}

var (
	timestamp = regexp.MustCompile(`^time=\S+ `)
	// routineRequest is the agent's log of commands and labels, which would bury the steps.
	routineRequest = regexp.MustCompile(` msg=request method=(PATCH |POST path=\S+/exec )`)
)

// commandLine is argv as one would type it, with a line for each flag.
func commandLine(argv []string) string {
	line := filepath.Base(argv[0])
	for _, arg := range argv[1:] {
		if strings.HasPrefix(arg, "--") {
			line += " \\\n   "
		}
		if quoted, err := syntax.Quote(arg, syntax.LangPOSIX); err == nil {
			arg = quoted
		}
		line += " " + arg
	}
	return line
}
