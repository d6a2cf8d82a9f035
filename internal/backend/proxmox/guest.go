package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"drover/internal/node"
	"drover/internal/pve"
)

// guest runs commands through a VM's qemu-guest-agent.
type guest struct {
	vm *vm
	// answering says that the agent answered last time, so that the next command need not queue for a ping.
	answering bool
	// unseen counts the looks in a row at which the token could not see the VM.
	unseen int
}

func (g *guest) String() string { return g.vm.at.String() }

func (g *guest) Exec(ctx context.Context, argv []string, stdin string) (node.Result, error) {
	result, err := g.exec(ctx, argv, stdin)
	g.answering = err == nil
	if g.unseen++; !errors.Is(err, errHidden) && pve.Status(err) != http.StatusForbidden {
		g.unseen = 0
	}
	switch {
	case err == nil:
		return result, nil
	case pve.Says(err, "has been disabled", "command is not allowed"):
		return result, fmt.Errorf("%w: %w; in the template, allow guest-exec and guest-exec-status "+
			"(FILTER_RPC_ARGS or BLACKLIST_RPC in /etc/sysconfig/qemu-ga)", node.ErrUnusable, err)
	case pve.Says(err, "No QEMU guest agent configured"):
		return result, fmt.Errorf("%w: %w; run `qm set %d --agent 1` and restart the VM", node.ErrUnusable, err, g.vm.at.ID)
	case isFinal(err) || g.unseen >= doubtfulAttempts:
		return result, fmt.Errorf("%w: %w", node.ErrUnusable, err)
	}
	return result, err
}

func (g *guest) exec(ctx context.Context, argv []string, stdin string) (node.Result, error) {
	if !g.answering {
		if err := g.ping(ctx); err != nil {
			return node.Result{}, err
		}
	}
	if _, err := g.vm.look(ctx); err != nil {
		return node.Result{}, err
	}
	pid, err := g.vm.api.Exec(ctx, g.vm.at, argv, stdin)
	if err != nil {
		return node.Result{}, err
	}
	return g.awaitExit(ctx, pid)
}

// ping is how a silent agent is waited for: never with so many calls at once that the node has no worker left.
func (g *guest) ping(ctx context.Context) error {
	leave, err := g.vm.pings.enter(ctx, g.vm.at.Node)
	if err != nil {
		return err
	}
	err = g.vm.api.Ping(ctx, g.vm.at)
	leave()
	if err == nil || pve.Says(err, "agent is not running") {
		return err
	}
	// The VM may have moved or gone.
	pinged := g.vm.at
	if _, sight := g.vm.look(ctx); sight != nil || g.vm.at != pinged {
		return sight
	}
	return err
}

func (g *guest) awaitExit(ctx context.Context, pid int) (node.Result, error) {
	for pause := pollPause(); ; {
		status, err := retryBriefly(ctx, func() (pve.ExecStatus, error) { return g.vm.api.ExecStatus(ctx, g.vm.at, pid) })
		result := node.Result{Stdout: status.Stdout, Stderr: status.Stderr}
		switch {
		case err != nil:
		case status.Exited == 0:
			err = pause.Sleep(ctx)
		case status.Signal != 0:
			result.ExitCode = 128 + int(status.Signal)
			return result, nil
		case status.ExitCode != nil:
			result.ExitCode = int(*status.ExitCode)
			return result, nil
		default:
			err = errors.New("the command ended with neither an exit code nor a signal")
		}
		if err != nil {
			return node.Result{}, fmt.Errorf("follow process %d: %w", pid, err)
		}
	}
}
