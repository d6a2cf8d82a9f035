package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/require"

	"drover/internal/provider"
	"drover/internal/pve/sim/guest"
	"drover/internal/pve/sim/scripted"
	"drover/internal/testenv"
	"drover/internal/wait"
)

// execFunc is a Guest that holds its callers to the interface's limits.
type execFunc func(ctx context.Context, argv []string, stdin string) (Result, error)

func (execFunc) String() string { return "pve1/104" }

func (f execFunc) Exec(ctx context.Context, argv []string, stdin string) (Result, error) {
	if len(stdin) > MaxStdin || strings.ContainsFunc(strings.Join(argv, "")+stdin, func(r rune) bool { return r > unicode.MaxASCII }) {
		return Result{}, fmt.Errorf("%w: too long, or not ASCII", ErrUnusable)
	}
	return f(ctx, argv, stdin)
}

func newScripted(t testing.TB) (*scripted.Guest, execFunc) {
	vm := scripted.New()
	require.NoError(t, vm.Start(guest.Spec{Hostname: "Node-1"}))
	t.Cleanup(vm.Destroy)
	return vm, func(ctx context.Context, argv []string, stdin string) (Result, error) {
		pid, err := vm.Exec(ctx, argv, []byte(stdin))
		for err == nil {
			var status guest.Status
			if status, err = vm.ExecStatus(ctx, pid); status.Exited {
				if status.Signal != 0 {
					status.ExitCode = 128 + status.Signal
				}
				return Result{status.ExitCode, string(status.Stdout), string(status.Stderr)}, nil
			}
			err = errors.Join(err, wait.Sleep(ctx, time.Millisecond))
		}
		return Result{}, err
	}
}

// newConfined runs a real shell, whose scripts see a temporary directory as their root and only harmless tools.
func newConfined(t *testing.T, shell string) execFunc {
	testenv.Programs(t, shell, "sha256sum")
	root := t.TempDir()
	for _, dir := range []string{"bin", "root", "run", "proc/sys/kernel/random"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	require.NoError(t, os.WriteFile(root+"/proc/sys/kernel/random/boot_id", []byte("boot-1\n"), 0o644))
	for _, tool := range strings.Fields("sh base64 cat chmod cp date find grep ls mkdir mktemp mv rm sha256sum sleep stat tail tr uname") {
		program := tool
		if tool == "sh" || shell == "busybox" {
			program = shell
		}
		target, err := exec.LookPath(program)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(target, filepath.Join(root, "bin", tool)))
	}
	return func(ctx context.Context, argv []string, stdin string) (Result, error) {
		var stdout, stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, root+argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = root, []string{"DROVER_ROOT=" + root, "PATH=" + root + "/bin"}
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
		if err := cmd.Run(); cmd.ProcessState == nil {
			return Result{}, err
		}
		code := cmd.ProcessState.ExitCode()
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			code = 128 + int(status.Signal())
		}
		return Result{code, stdout.String(), stderr.String()}, nil
	}
}

// onEveryShell runs a test in guests that need no Kubernetes.
func onEveryShell(t *testing.T, test func(*testing.T, Config, execFunc)) {
	t.Parallel()
	for _, shell := range []string{"scripted", "dash", "busybox"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			config := DefaultConfig()
			config.BootstrapExec, config.ReadyCommand, config.DrainCommand = []string{"sh"}, "true", "true"
			if shell == "scripted" {
				_, g := newScripted(t)
				test(t, config, g)
			} else {
				test(t, config, newConfined(t, shell))
			}
		})
	}
}

// sh runs a snippet at the guest's root, and returns its output.
func sh(t *testing.T, g Guest, snippet string) string {
	t.Helper()
	result, err := g.Exec(t.Context(), []string{"/bin/sh", "-c", snippet}, "")
	require.NoError(t, err)
	require.Empty(t, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

func operation(id, blob string) *provider.Operation {
	return &provider.Operation{
		ID: id, Blob: []byte(blob), Cluster: "blue", VM: provider.VM{MachineID: "lab/000"},
		Persist: func(provider.Progress) error { return nil },
	}
}

// endAfter gives a context that ends at the guest's call after the nth of one script.
func endAfter(t *testing.T, g Guest, s script, n int) (context.Context, execFunc) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	return ctx, func(ctx context.Context, argv []string, stdin string) (Result, error) {
		if n == 0 {
			cancel()
			return Result{}, ctx.Err()
		}
		if argv[3] == s.name {
			n--
		}
		return g.Exec(ctx, argv, stdin)
	}
}
