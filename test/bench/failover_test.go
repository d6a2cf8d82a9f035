package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"drover/api/capacity"
	"drover/test/rig"
)

func BenchmarkFailover(b *testing.B) {
	members, size := rig.StartEtcd(b, 3, "http"), sized(10_000, 100)
	flags := []string{"--use-fake-backend", "--state", members.URL("drover"), "--seed-count", fmt.Sprint(size)}
	leader := rig.StartProvider(b, flags...)
	list := func(states ...capacity.MachineState) []*capacity.Machine {
		reply, err := leader.List(b.Context(), &capacity.ListFilter{States: states})
		require.NoError(b, err)
		return reply.GetMachines()
	}
	var callers errgroup.Group
	callers.SetLimit(64)
	for _, m := range list() {
		callers.Go(func() error {
			_, err := leader.Create(b.Context(), &capacity.CreateRequest{MachineId: m.GetId()})
			return err
		})
	}
	require.NoError(b, callers.Wait())

	// Each kind of failover happens once for each member of etcd.
	measure := func(name string, end func(member int) (mend func())) {
		var took samples
		for member := range members.Members {
			standby, mend := rig.StartStandby(b, flags...), func() {}
			took.time(func() {
				mend = end(member)
				standby.AwaitLog(`msg="serving CapacityProvider"`)
			})
			leader.Kill()
			leader = standby
			require.Len(b, list(capacity.MachineState_MACHINE_STATE_CREATING, capacity.MachineState_MACHINE_STATE_IDLE), size)
			mend()
		}
		report(b, name, figures{"median-s": took.median(), "worst-s": slices.Max(took)})
	}
	measure("sigterm", func(int) func() { leader.Signal(syscall.SIGTERM); return func() {} })
	measure("kill", func(int) func() { leader.Kill(); return func() {} })
	measure("kill-with-a-member", func(member int) func() {
		leader.Kill()
		members.Members[member].Kill()
		return func() {
			members.Revive(member)
			members.Members[member].AwaitLog("serving client traffic")
		}
	})
}
