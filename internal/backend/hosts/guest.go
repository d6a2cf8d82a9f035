package hosts

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"drover/api/host"
	"drover/internal/node"
	"drover/internal/wait"
)

// maxExecSeconds is the agent's limit.
const maxExecSeconds = 3600

// Exec implements node.Guest.
func (v *vm) Exec(ctx context.Context, argv []string, stdin string) (node.Result, error) {
	var result host.ExecResult
	seen, err := v.look(ctx)
	if err == nil && seen.State != host.Running {
		return node.Result{}, errors.New(strings.TrimSuffix(fmt.Sprintf("the VM's state is %s: %s", seen.State, seen.Error), ": "))
	}
	if err == nil {
		result, err = v.agent.execs.Exec(ctx, seen.Ref(), host.ExecRequest{Argv: argv, Stdin: stdin, TimeoutSeconds: maxExecSeconds})
	}
	switch refused := host.CodeOf(err) == host.CodeGuestRefused; {
	case refused && (strings.Contains(err.Error(), "has been disabled") || strings.Contains(err.Error(), "is not allowed")):
		err = fmt.Errorf("%w: %w; in the image, allow guest-exec and guest-exec-status", node.ErrUnusable, err)
	case refused, host.StatusOf(err) == http.StatusConflict: // the guest may be rebooting
	case isFinal(err):
		err = fmt.Errorf("%w: %w", node.ErrUnusable, err)
	}
	return node.Result{ExitCode: result.ExitCode, Stdout: result.Stdout, Stderr: result.Stderr}, err
}

// settledScript takes a host name, or nothing for any, and an address. It exits 1 while waiting helps, and exitMisnamed when it cannot.
// The guest agent starts before cloud-init, but after systemd's generator has decided whether that will run.
const (
	settledScript = `PATH=/usr/bin:/bin:$PATH
if [ -e /run/cloud-init/enabled ] || [ -e /run/cloud-init/status.json ]; then
	[ -e /run/cloud-init/result.json ] || { echo "cloud-init has not finished"; exit 1; }
	read -r name </proc/sys/kernel/hostname
	[ -z "$1" ] || [ "${name%%.*}" = "$1" ] || { echo "cloud-init left the host name at $name; see /var/log/cloud-init.log in the guest"; exit 3; }
fi
grep -qwF "$2" /proc/net/fib_trie || { echo "it has not taken its address $2; the image must ask for DHCP"; exit 1; }`
	exitMisnamed = 3
)

// awaitSettled keeps a node from joining under a host name or an address that is about to change.
func (v *vm) awaitSettled(ctx context.Context, hostName, address string) error {
	var last error
	for pause := (wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}); ; {
		result, err := v.Exec(ctx, []string{"/bin/sh", "-c", settledScript, "drover-settled", hostName, address}, "")
		if err == nil && result.ExitCode == 0 {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("%.300q", strings.TrimSpace(result.Stdout+result.Stderr))
		}
		if errors.Is(err, node.ErrUnusable) || result.ExitCode == exitMisnamed {
			return fmt.Errorf("wait for guest %s to settle: %w", v, err)
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		if ended := pause.Sleep(ctx); ended != nil {
			return fmt.Errorf("wait for guest %s to settle: %w; last: %w", v, ended, last)
		}
	}
}
