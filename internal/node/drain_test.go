package node

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim/scripted"
)

func TestSecondLife(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	c := DefaultConfig()
	require.NoError(t, c.Configure(t.Context(), g, operation("op-1", "true")))
	require.NoError(t, c.Drain(t.Context(), g, operation("op-2", "")))
	assert.Equal(t, scripted.NodeState{Cordoned: true, Pods: []scripted.Pod{}, LastGraceSeconds: 1, Resets: 1}, vm.Node())
	assert.Equal(t, "inactive", sh(t, g, "systemctl is-active kubelet"))

	require.NoError(t, c.Configure(t.Context(), g, operation("op-3", "kubeadm join")))
	assert.False(t, vm.Node().Cordoned)
}

func TestDrainEvictsWhereKubectlDrainGivesUp(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	staying := []scripted.Pod{{Name: "proxy", Owner: "DaemonSet"}, {Name: "static", Mirror: true}, {Name: "job", Phase: "Succeeded"}}
	vm.UpdateNode(func(n *scripted.NodeState) { n.Pods = append(n.Pods, staying...) })
	op := operation("op-1", "")
	op.Grace = 9500 * time.Millisecond
	require.NoError(t, DefaultConfig().Drain(t.Context(), g, op))
	assert.Equal(t, staying, vm.Node().Pods)
	assert.Equal(t, 10, vm.Node().LastGraceSeconds)
}

func TestIncompleteDrainFailsAndKeepsTheNode(t *testing.T) {
	t.Parallel()
	for reason, test := range map[string]func(*Config, *scripted.NodeState){
		"default/workload: .*PodDisruptionBudget": func(_ *Config, n *scripted.NodeState) { n.Pods[0].Protected = true },
		`default/workload \(terminating\)`:        func(_ *Config, n *scripted.NodeState) { n.Pods[0].Terminating = true },
		"cannot tell which pods.*refused":         func(_ *Config, n *scripted.NodeState) { n.Pods, n.Unreachable = nil, true },
		`nodes "other" not found`:                 func(c *Config, _ *scripted.NodeState) { c.NodeNameCommand = "echo other" },
		"guest command exited 3: busy":            func(c *Config, _ *scripted.NodeState) { c.DrainCommand = "echo busy; exit 3" },
	} {
		vm, g := newScripted(t)
		c, op := DefaultConfig(), operation("op-1", "")
		c.DrainPatience = 0
		vm.UpdateNode(func(n *scripted.NodeState) { test(&c, n) })
		err := c.Drain(t.Context(), g, op)
		require.Error(t, err)
		assert.Regexp(t, reason, err.Error())
		assert.False(t, op.Progress.Drained)
		assert.Zero(t, vm.Node().Resets)
	}
}

func TestGracePeriodRunsFromTheEviction(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const grace, refused, slowExit = 10 * time.Minute, 9 * time.Minute, 3 * time.Minute
		start := time.Now()
		g := execFunc(func(context.Context, []string, string) (Result, error) {
			switch elapsed := time.Since(start); {
			case elapsed < refused:
				return Result{Stdout: "default/db Running\nend-of-list"}, nil
			case elapsed < refused+grace+slowExit:
				return Result{Stdout: "default/db Running terminating\nend-of-list"}, nil
			}
			return Result{Stdout: "end-of-list"}, nil
		})
		op := operation("op-1", "")
		op.Grace = grace
		require.NoError(t, DefaultConfig().empty(t.Context(), g, op))
	})
}

func TestRefusedCordonIsNotTakenForDone(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	c := DefaultConfig()
	c.DrainPatience = 0
	vm.UpdateNode(func(n *scripted.NodeState) { n.Frozen = true })
	assert.Regexp(t, "denied.*cannot cordon node", c.Drain(t.Context(), g, operation("op-1", "")))
	assert.Zero(t, vm.Node().Resets)

	vm.UpdateNode(func(n *scripted.NodeState) { n.Cordoned = true })
	ctx, limited := endAfter(t, g, readyScript, 2)
	assert.Regexp(t, "denied.*cannot uncordon node", c.Configure(ctx, limited, operation("op-2", "true")))
}

func TestDrainDeadlineNamesThePods(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	vm.UpdateNode(func(n *scripted.NodeState) { n.Pods[0].Protected = true })
	ctx, limited := endAfter(t, g, drainScript, 2)
	err := DefaultConfig().Drain(ctx, limited, operation("op-1", ""))
	assert.ErrorIs(t, err, context.Canceled)
	assert.Regexp(t, "await agent exec.*default/workload.*disruption budget", err)
}

func TestDrainResumesAtTheReset(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	op := operation("op-1", "")
	ctx, limited := endAfter(t, g, drainScript, 1)
	require.ErrorIs(t, DefaultConfig().Drain(ctx, limited, op), context.Canceled)
	sh(t, g, "rm /etc/kubernetes/kubelet.conf")
	for range 2 {
		require.NoError(t, DefaultConfig().Drain(t.Context(), g, op))
	}
	assert.Equal(t, 1, vm.Node().Resets)
}

func TestOverridesNeedNoKubernetes(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		c.NodeNameCommand = "echo n-$DROVER_CLUSTER"
		c.DrainCommand = "echo $DROVER_NODE_NAME $DROVER_MACHINE_ID $DROVER_GRACE_SECONDS >>$HOME/log"
		require.NoError(t, c.Drain(t.Context(), g, operation("op-1", "")))
		assert.Equal(t, "n-blue lab/000 1", sh(t, g, "cat root/log"))

		sh(t, g, "rm -f usr/bin/kubeadm usr/bin/kubectl; mkdir -p var/lib/kubelet")
		assert.ErrorContains(t, c.Drain(t.Context(), g, operation("op-2", "")), "set --reset-command")
		c.ResetCommand = "echo stuck >&2; exit 5"
		assert.EqualError(t, c.Drain(t.Context(), g, operation("op-3", "")),
			"take guest pve1/104 out of its cluster: guest command exited 5: stuck")
		assert.ErrorContains(t, DefaultConfig().Drain(t.Context(), g, operation("op-4", "")), "kubectl is not in the guest")
	})
}

func TestResetEndsThePodsThatKubeadmLeaves(t *testing.T) {
	t.Parallel()
	g, c := newConfined(t, "dash"), DefaultConfig()
	c.DrainCommand = "true"
	pod := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, pod.Start())
	// The guest's /proc is a plain directory, so the pod stays listed there even after it has ended.
	sh(t, g, fmt.Sprintf(`mkdir proc/%d; echo 0::/kubepods.slice/pod1 >proc/%[1]d/cgroup
		echo '#!/bin/sh' >bin/kubeadm; chmod +x bin/kubeadm`, pod.Process.Pid))
	require.ErrorContains(t, c.Drain(t.Context(), g, operation("op-1", "")), "pods still run")
	require.EqualError(t, pod.Wait(), "signal: killed")

	sh(t, g, fmt.Sprintf("echo 0::/system.slice/ssh.service >proc/%d/cgroup", pod.Process.Pid))
	require.NoError(t, c.Drain(t.Context(), g, operation("op-2", "")))
}

// kubeadm refuses to join under the name of a Ready Node, so the order of these steps matters.
func TestNodeIsRetiredBeforeItsCredentialGoes(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		sh(t, g, `mkdir -p usr/local/bin etc/kubernetes var/lib/cni/networks; echo x >etc/kubernetes/kubelet.conf
			for tool in kubectl kubeadm systemctl; do
				printf '%s\n' '#!/bin/sh' 'case $1 in patch | replace) cat ;; esac' 'echo "${0##*/} $1" >>$HOME/log' 'case $1 in
					delete | is-active) exit 1 ;;
					drain) echo true >$HOME/cordoned ;;
					uncordon) echo false >$HOME/cordoned ;;
					get) if [ "$2" = pods ]; then echo end-of-list; else echo $(cat $HOME/cordoned) - True - fine; fi ;;
				esac' >usr/local/bin/$tool
				chmod +x usr/local/bin/$tool
			done`)
		c.ReadyCommand, c.DrainCommand = "", ""
		require.NoError(t, c.Drain(t.Context(), g, operation("op-1", "")))
		require.NoError(t, c.Configure(t.Context(), g, operation("op-2", "true")))
		assert.Equal(t, "kubectl drain,kubectl get,kubectl get,systemctl stop,systemctl is-active,"+
			"kubectl delete,kubectl get,kubectl patch,kubectl replace,kubeadm reset,kubectl get,kubectl uncordon,kubectl get,", sh(t, g, `tr '\n' , <root/log; ls var/lib/cni`))
	})
}
