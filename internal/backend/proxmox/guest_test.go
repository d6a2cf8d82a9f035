package proxmox

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve/sim"
	"drover/internal/pve/sim/scripted"
)

func TestMigratedVMIsFollowed(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.SetConfig(100, "lock", "migrate"))
		wait, _ := r.begin(r.Configure, r.on(vm))
		r.untilLogged("VM is locked (migrate)")
		r.must(r.SetConfig(100, "lock", ""))
		r.must(wait())

		r.must(r.Migrate(100, "pve2"))
		moved := vm
		moved.Ref = "pve2/100"
		assert.Equal(t, provider.Inventory{Moved: []provider.VM{moved}}, r.describe(vm))
		r.must(r.EnsureRunning(r.ctx, r.on(vm)))
		r.must(r.Drain(r.ctx, r.on(vm)))

		r.Inject(sim.Fault{Match: sim.Match{Path: "/agent/exec"}, Schedule: sim.Schedule{Skip: 1, Times: 1}, Hook: func(sim.Request) {
			assert.NoError(t, r.Migrate(100, "pve3"))
		}})
		r.must(r.Configure(r.ctx, r.on(vm)))
		assert.Equal(t, "ran\nran\n", r.readFile(vm, "/tmp/runs"))

		r.must(r.SetNodeDown("pve2", true))
		r.must(r.DeleteVM(r.ctx, r.on(moved)))
		r.requireNothingLeft()
	})
}

func TestLargeBinaryBlobArrivesIntactAndIsRemoved(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.settings.Guest.BootstrapExec = []string{"/bin/sh", "-c", `cat "$0" > /tmp/got`}
		r.restart()
		vm := r.create("pve1")
		op := r.on(vm)
		op.Blob = make([]byte, 3*node.MaxStdin)
		_, _ = rand.NewChaCha8([32]byte{}).Read(op.Blob)
		r.must(r.Configure(r.ctx, op))

		assert.Equal(t, base64.StdEncoding.EncodeToString(op.Blob), base64.StdEncoding.EncodeToString([]byte(r.readFile(vm, "/tmp/got"))))
		_, err := r.inside(vm).ReadFile(r.ctx, r.settings.Guest.BootstrapPath)
		assert.Error(t, err)
	})
}

func TestExecReportsOutputCodesAndSignals(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm, err := r.handle(r.create("pve1"))
		r.must(err)
		for _, old := range []bool{false, true} {
			r.must(r.SetAgent(0, sim.Agent{Old: old}))
			for script, want := range map[string]node.Result{
				"cat; echo note >&2": {Stdout: "in", Stderr: "note\n"},
				"exit 3":             {ExitCode: 3},
				"kill -9 $$":         {ExitCode: 137},
			} {
				got, err := (&guest{vm: vm}).Exec(r.ctx, []string{"/bin/sh", "-c", script}, "in")
				r.must(err)
				assert.Equal(t, want, got, script)
			}
		}
	})
}

func TestLateAgentIsAwaitedWhateverTheErrorSays(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		pings := sim.Match{Path: "/agent/ping"}
		r.must(r.SetAgent(0, sim.Agent{Silent: true}))
		r.Inject(sim.Fault{Match: pings, Status: 500, Schedule: once()})
		r.Inject(sim.Fault{Match: pings, Status: 500, Message: "VM 100 qga command 'guest-ping' failed - got timeout", Schedule: once()})
		op := r.creation("pve1")
		_, interrupt := r.begin(r.CloneVM, op)
		r.until(func() bool { return len(r.Requests(pings)) > 4 })
		assert.ErrorContains(t, interrupt(), "wait for guest agent on pve1/100")
		assert.Equal(t, provider.Unfinished, r.describe().Unknown[0].Standing)

		wait, _ := r.begin(r.CloneVM, op)
		r.must(r.SetAgent(0, sim.Agent{}))
		r.must(wait())
	})
}

func TestSilentGuestsLeaveTheNodeAWorker(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		proceed := make(chan struct{})
		pings := r.Inject(sim.Fault{Match: sim.Match{Path: "/agent/ping"}, Hook: func(sim.Request) { <-proceed }})
		var waits []func() error
		for range 5 {
			wait, _ := r.begin(r.CloneVM, r.creation("pve1"))
			waits = append(waits, wait)
		}
		r.until(func() bool { return pings.Hits() >= 2 && len(r.Requests(sim.Match{Path: "/status/start"})) == 5 })
		r.untilTasksEnd()
		assert.Equal(t, 2, pings.Hits())
		close(proceed)
		for _, wait := range waits {
			r.must(wait())
		}
	})
}

func TestAgentThatForbidsExecFailsCreateAtOnce(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		r.must(r.SetAgent(0, sim.Agent{ExecDisabled: true}))
		op := r.creation("pve1")
		assert.ErrorContains(t, r.CloneVM(r.ctx, op), "/etc/sysconfig/qemu-ga")
		assert.Len(t, r.Requests(sim.Match{Path: "/agent/exec"}), 1)
		r.must(r.rollBack(op))
		r.requireNothingLeft()
	})
}

func TestFailedPollsDoNotFailATransition(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		isPoll := func(req sim.Request) bool { return strings.HasSuffix(req.Path, "status") }
		faults := r.Inject(sim.Fault{Match: sim.Match{Where: isPoll}, Status: 596, After: true, Schedule: sim.Schedule{Chance: 0.3, Seed: 1}})
		vm := r.create("pve1")
		r.must(r.Configure(r.ctx, r.on(vm)))
		assert.Equal(t, "ran\n", r.readFile(vm, "/tmp/runs"))
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
		assert.Positive(t, faults.Hits())
	})
}

func TestStoppedVMIsPoweredOn(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.SetRunning(100, false))
		r.must(r.EnsureRunning(r.ctx, r.on(vm)))
		assert.True(t, r.live(vm).Running)
	})
}

func TestVMSaysWhetherItServesACluster(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		free, assigned := provider.FoundVM{VM: vm, Standing: provider.Free}, provider.FoundVM{VM: vm, Standing: provider.Assigned, Cluster: "blue"}
		requireFound := func(want provider.FoundVM) {
			t.Helper()
			require.Equal(t, []provider.FoundVM{want}, r.describe().Unknown)
		}
		requireFound(free)

		failing := r.on(vm)
		failing.Blob = []byte("exit 7")
		assert.ErrorContains(t, r.Configure(r.ctx, failing), "guest command exited 7")
		requireFound(assigned)

		r.inside(vm).UpdateNode(func(n *scripted.NodeState) {
			n.Pods = []scripted.Pod{{Namespace: "shop", Name: "db", Owner: "StatefulSet", Protected: true}}
		})
		r.settings.Guest.DrainPatience = 1
		r.restart()
		assert.ErrorContains(t, r.Drain(r.ctx, r.on(vm)), "db")
		requireFound(assigned)

		r.inside(vm).UpdateNode(func(n *scripted.NodeState) { n.Pods = nil })
		r.must(r.Drain(r.ctx, r.on(vm)))
		requireFound(free)
	})
}
