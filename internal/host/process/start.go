//go:build linux

// Package process runs confined programs that outlive their starter, and finds them again.
package process

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// Self is the Path of the running program, even if it lies in a private directory or was replaced.
const Self = "/proc/self/exe"

// ErrRunning means that the pid file already names a live process.
var ErrRunning = errors.New("already running")

// Spec is a program and its confinement. It runs in "/", in a session of its own,
// and can gain no privileges.
type Spec struct {
	// Path is Self, an absolute path, or a name to look up on PATH.
	Path string
	// Name is argv[0], if that is not to be Path.
	Name string
	// Args follow argv[0].
	Args []string
	// Env is the environment. Nothing is inherited.
	Env []string
	// Namespace is the network namespace, or nil for the starter's.
	Namespace *os.File
	// UID is both user and group, needs no account, and has no capabilities. Zero keeps the starter's.
	UID uint32
	// Devices, if any, are all that the process finds in a /dev of its own, besides /dev/null.
	// It may use them whatever their mode on the host.
	Devices []string
	// Files become descriptors 3, 4 and so on, in blocking mode. The caller closes its own.
	Files []*os.File
}

// Start starts a process that outlives the caller, and appends its stdout and stderr to the
// file output ("" discards them). If pidFile names a live process, Start returns that one,
// with ErrRunning. Whenever the caller is killed, the process either never ran or can be found.
func Start(pidFile, output string, spec Spec) (*Process, error) {
	file, err := lockPidFile(pidFile, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer file.unlock()
	if p, err := file.find(); err == nil {
		return p, ErrRunning
	} else if !errors.Is(err, ErrNotRunning) {
		return nil, err
	}

	cmd := spec.command(context.Background())
	if output != "" {
		log, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	}

	// The token is on record before the process exists, and marks it until its pid is too.
	token := rand.Text()
	cmd.Env = append(cmd.Env, tokenVariable+token)
	if err := file.write(record{Token: token}); err != nil {
		return nil, err
	}
	if err := spec.confined(cmd.Start); err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Args[0], err)
	}
	p, err := identify(cmd.Process.Pid)
	if err == nil {
		err = file.write(record{Pid: p.pid, Started: p.started})
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	go func() {
		// cmd.Wait alone would hold a thread for the life of the process.
		_ = p.Wait(context.Background())
		_ = cmd.Wait()
	}()
	return p, nil
}

// Run runs a program to its end. Unlike one from Start, it dies with ctx and with the caller.
func Run(ctx context.Context, spec Spec, stdout, stderr io.Writer) error {
	cmd := spec.command(ctx)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return spec.confined(cmd.Run)
}

func (s Spec) command(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Path, s.Args...)
	if s.Name != "" {
		cmd.Args[0] = s.Name
	}
	cmd.Dir = "/"
	cmd.Env = append([]string{}, s.Env...)
	cmd.ExtraFiles = s.Files
	cmd.SysProcAttr = s.attributes()
	return cmd
}
