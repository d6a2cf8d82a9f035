package node

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/provider"
	"drover/internal/pve/sim/scripted"
)

const countRun = "echo run >>$HOME/runs\n"

func TestLargestBlobArrivesIntactAndPrivate(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		blob := make([]byte, provider.MaxBlobBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(blob)
		copy(blob, "cp \"$0\" $HOME/copy\nstat -c %a \"$0\" >$HOME/mode\numask >>$HOME/mode\nexit 0\n")
		sh(t, g, "echo 'exit 9' >run/bigfleet-bootstrap; chmod 666 run/bigfleet-bootstrap")

		require.NoError(t, c.Configure(t.Context(), g, operation("op-1", string(blob))))
		assert.Equal(t, fmt.Sprintf("%x  -", sha256.Sum256(blob)), sh(t, g, "sha256sum <root/copy"))
		assert.Equal(t, "600\n0022", sh(t, g, "cat root/mode"))
		assert.Equal(t, "drover-node", sh(t, g, "ls run"))
		assert.NotContains(t, sh(t, g, "find run"), "parts")
		assert.ErrorContains(t, c.Configure(t.Context(), g, operation("op-2", string(blob)+"x")), "the limit is 1048576")
	})
}

func TestSettingsStayText(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		const odd = "é $(exit 3) '\"\\n\\c %s *\n1\n"
		c.BootstrapPath, c.BootstrapEncoding = "/run/new dir/$x*é", EncodingBase64
		c.BootstrapExec = []string{"sh", "-c", `{ printf %s "$1" | base64; cat "$2"; } >$HOME/seen`, "hook", odd}
		require.NoError(t, c.Configure(t.Context(), g, operation("op-1", "hello")))
		assert.Equal(t, base64.StdEncoding.EncodeToString([]byte(odd))+"\naGVsbG8=", sh(t, g, "cat root/seen"))
		assert.NoError(t, c.Configure(t.Context(), g, operation("op-2", "")))
	})
}

func TestFailedHookGivesReasonWithoutSecrets(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		op := operation("op-1", countRun+"echo 'boom: abcdef.0123456789abcdef refusé' >&2; exit 7")
		for range 2 {
			assert.EqualError(t, c.Configure(t.Context(), g, op),
				"run bootstrap on guest pve1/104: guest command exited 7: boom: [redacted] refusé")
		}
		assert.Equal(t, "run", sh(t, g, "cat root/runs"))
		assert.Equal(t, "drover-node", sh(t, g, "ls run"))
		assert.ErrorContains(t, c.Configure(t.Context(), g, operation("op-2", "kill -9 $$")), "exited 137")
	})
}

func TestBackgroundChildDoesNotHoldUpTheHook(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		op := operation("op-1", "(until [ -e $HOME/go ] || [ ! -d $HOME ]; do sleep 0.05; done; echo >$HOME/gone) &")
		require.NoError(t, c.Configure(t.Context(), g, op))
		sh(t, g, "echo >root/go; until [ -s root/gone ]; do sleep 0.05; done")
	})
}

func TestHookRunsOnceWhenCallsAreLostDoubledAndLate(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		var late []func()
		var strays sync.WaitGroup
		flaky := execFunc(func(ctx context.Context, argv []string, stdin string) (Result, error) {
			again := func() { _, _ = g.Exec(ctx, argv, stdin) }
			if late = append(late, again); len(late)%2 == 1 {
				strays.Go(again)
				return Result{}, errors.New("got timeout")
			}
			return g.Exec(ctx, argv, stdin)
		})
		require.NoError(t, c.Configure(t.Context(), flaky, operation("op-1", countRun+"sleep 0.1")))
		strays.Wait()
		require.NoError(t, c.Configure(t.Context(), g, operation("op-2", "echo second >>$HOME/runs")))
		for _, call := range late {
			call()
		}
		assert.Equal(t, "run\nsecond", sh(t, g, "cat root/runs"))
		assert.NotContains(t, sh(t, g, "find run"), "parts")
	})
}

func TestResumesFromEverySave(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		crash := errors.New("crash")
		for i, point := range []struct {
			save   int
			stored bool
		}{{1, false}, {1, true}, {2, false}, {2, true}} {
			first, second := operation(fmt.Sprint("op-", i), countRun), operation(fmt.Sprint("op-", i), countRun)
			first.Persist = func(p provider.Progress) error {
				if point.save--; point.save > 0 || point.stored {
					second.Progress = p
				}
				if point.save == 0 {
					return crash
				}
				return nil
			}
			require.ErrorIs(t, c.Configure(t.Context(), g, first), crash)
			assert.NotContains(t, sh(t, g, "find run"), "parts")
			require.NoError(t, c.Configure(t.Context(), g, second))
			assert.Equal(t, "run", sh(t, g, "cat root/runs; rm root/runs"))
		}
	})
}

func TestDamagedUploadNeverRuns(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		damaging := execFunc(func(ctx context.Context, argv []string, stdin string) (Result, error) {
			return g.Exec(ctx, argv, stdin[:len(stdin)/8*4])
		})
		assert.ErrorIs(t, c.Configure(t.Context(), damaging, operation("op-1", countRun+strings.Repeat("#", 99))), errMissing)
		assert.Equal(t, "drover-node", sh(t, g, "ls root/ | grep runs; ls run"))
	})
}

func TestKilledRunnerLeavesOutcomeUnknown(t *testing.T) {
	onEveryShell(t, func(t *testing.T, c Config, g execFunc) {
		op := operation("op-1", countRun+`kill -9 $(cat "${0%/*}"/drover-node/op-1/hook.*/pid)`)
		assert.ErrorIs(t, c.Configure(t.Context(), g, op), errKilled)
		assert.Equal(t, "run\ndrover-node", sh(t, g, "cat root/runs; ls run"))
	})
}

func TestRebootInMidHook(t *testing.T) {
	t.Parallel()
	_, g := newScripted(t)
	c := DefaultConfig()
	c.BootstrapPath = "/opt/blob"
	err := c.Configure(t.Context(), g, operation("op-1", countRun+"reboot"))
	assert.ErrorContains(t, err, "outcome is unknown")
	assert.ErrorIs(t, err, errRebooted)
	assert.Equal(t, "run", sh(t, g, "cat root/runs; ls opt"))
}

func TestAgentRestartInMidHook(t *testing.T) {
	t.Parallel()
	vm, g := newScripted(t)
	done := make(chan error)
	go func() {
		done <- DefaultConfig().Configure(t.Context(), g, operation("op-1", countRun+"until [ -e /go ]; do sleep 0.01; done; exit 4"))
	}()
	sh(t, g, "until [ -e root/runs ]; do sleep 0.01; done")
	vm.RestartAgent()
	require.NoError(t, vm.WriteFile(t.Context(), "/go", nil))
	assert.ErrorContains(t, <-done, "guest command exited 4")
	assert.Equal(t, "run", sh(t, g, "cat root/runs"))
}

func TestConfigureWaitsForReadiness(t *testing.T) {
	t.Parallel()
	for reason, test := range map[string]func(*Config, *scripted.NodeState){
		"node node-1 is not Ready: no CNI": func(_ *Config, n *scripted.NodeState) { n.NotReady = "no CNI" },
		"from before this bootstrap":       func(_ *Config, n *scripted.NodeState) { n.HeartbeatAge = time.Hour },
		"was refused":                      func(_ *Config, n *scripted.NodeState) { n.Unreachable = true },
		"no kubeconfig at /none":           func(c *Config, _ *scripted.NodeState) { c.Kubeconfig = "/none" },
		`nodes "other" not found`:          func(c *Config, _ *scripted.NodeState) { c.NodeNameCommand = "echo other" },
		"is not a node name":               func(c *Config, _ *scripted.NodeState) { c.NodeNameCommand = "echo --all" },
		"--ready-command exited 200: soon": func(c *Config, _ *scripted.NodeState) { c.ReadyCommand = "echo soon; exit 200" },
	} {
		vm, g := newScripted(t)
		c := DefaultConfig()
		vm.UpdateNode(func(n *scripted.NodeState) { test(&c, n) })
		ctx, limited := endAfter(t, g, readyScript, 2)
		err := c.Configure(ctx, limited, operation("op-1", "# nothing"))
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, reason)
	}
}

func TestWaitForCommands(t *testing.T) {
	t.Parallel()
	for _, last := range []error{nil, ErrUnusable} {
		replies := []error{errors.New("agent is not running"), last}
		err := DefaultConfig().WaitForCommands(t.Context(), execFunc(func(context.Context, []string, string) (Result, error) {
			reply := replies[0]
			replies = replies[1:]
			return Result{}, reply
		}))
		assert.Empty(t, replies)
		if assert.ErrorIs(t, err, last); last != nil {
			assert.Regexp(t, "^wait for guest agent on pve1/104: ", err.Error())
		}
	}
}

func TestValidateNamesTheFlag(t *testing.T) {
	require.NoError(t, DefaultConfig().Validate())
	for want, spoil := range map[string]func(*Config){
		"--bootstrap-path":     func(c *Config) { c.BootstrapPath = "/run/" },
		"--bootstrap-exec":     func(c *Config) { c.BootstrapExec = nil },
		"--bootstrap-encoding": func(c *Config) { c.BootstrapEncoding = "hex" },
		"--guest-kubeconfig":   func(c *Config) { c.Kubeconfig = "config" },
		"NUL":                  func(c *Config) { c.DrainCommand = "\x00" },
		"the limit is":         func(c *Config) { c.ReadyCommand = strings.Repeat("x", maxSettingBytes) },
	} {
		c := DefaultConfig()
		spoil(&c)
		assert.ErrorContains(t, c.Validate(), want)
	}
}

func BenchmarkConfigureAndDrain(b *testing.B) {
	_, g := newScripted(b)
	for i := 0; b.Loop(); i++ {
		require.NoError(b, DefaultConfig().Configure(b.Context(), g, operation(fmt.Sprint("configure-", i), "true")))
		require.NoError(b, DefaultConfig().Drain(b.Context(), g, operation(fmt.Sprint("drain-", i), "")))
		_, err := g.Exec(b.Context(), []string{"rm", "-r", "/run/drover-node"}, "")
		require.NoError(b, err)
	}
}
