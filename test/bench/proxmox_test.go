package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

// createAll sends every Create before it waits for any.
func createAll(shard contract.Shard, ids []string) {
	for _, id := range ids {
		shard.Begin(contract.Plain(contract.Create, id))
	}
	for _, id := range ids {
		shard.Await(id, contract.Idle)
	}
}

// countCalls returns the API calls since the last reset, with and without the polls of tasks and guests.
func countCalls(cluster rig.Sim) (all, apartFromWaiting float64) {
	for call, n := range cluster.Counts("") {
		all += float64(n)
		if !strings.HasSuffix(call, "{upid}/status") && !strings.HasSuffix(call, "/agent/ping") && !strings.HasSuffix(call, "/agent/exec-status") {
			apartFromWaiting += float64(n)
		}
	}
	return all, apartFromWaiting
}

func BenchmarkProxmoxCalls(b *testing.B) {
	const creates, reconciles = 10, 2
	for _, vms := range sized([]int{200, 2000}, []int{200}) {
		cluster := rig.StartSim(b, sim.Config{})
		// Wide, only to fill the cluster sooner.
		p := cluster.StartProvider(b, "--seed-count", strconv.Itoa(vms+creates), "--proxmox-parallel-clones", "32")
		ids := contract.Shard{T: b, Client: p}.In()
		createAll(contract.Shard{T: b, Client: p}, ids[:vms])

		p.Restart("--reconcile-interval", "1s")
		awaitReconciles(b, p, 1)
		cluster.ResetRequests()
		done := awaitReconciles(b, p, reconciles)
		calls, _ := countCalls(cluster)
		report(b, fmt.Sprint("reconcile-", vms), figures{"calls": calls / done, "nodes": float64(len(cluster.Nodes()))})

		p.Restart("--reconcile-interval", "0")
		cluster.ResetRequests()
		for _, id := range ids[vms:] {
			contract.Shard{T: b, Client: p}.Walk(id, contract.Create)
		}
		all, apartFromWaiting := countCalls(cluster)
		require.Len(b, cluster.VMs(), len(ids))
		report(b, fmt.Sprint("create-", vms), figures{"calls": apartFromWaiting / creates, "calls-with-waiting": all / creates})
		p.Kill()
	}
}

// awaitReconciles returns just after n more reconciles have ended, and says how many did.
func awaitReconciles(b *testing.B, p *rig.Provider, n float64) (done float64) {
	const series = `reconcile_total{outcome="success"}`
	before := p.Metric(series)
	rig.Eventually(b, "reconciles", func() (bool, string) {
		done = p.Metric(series) - before
		return done >= n, fmt.Sprint(done)
	})
	return done
}

// shortestBurst is a time that no client can beat in making linked clones on one shared storage. The storage's lock
// admits one allocation at a time, each quickest with no other clone under way. After the last, that VM must start and boot.
func shortestBurst(l *sim.Latencies, volumes int) time.Duration {
	launchTask := l.Request + l.TaskStart
	return launchTask + time.Duration(volumes)*l.Allocate + launchTask + l.Start + l.Boot
}

func BenchmarkProxmoxBurst(b *testing.B) {
	// Not scaled, because the provider's own pauses would not scale with it.
	latencies := sim.Realistic(1)
	cluster := rig.StartSim(b, sim.Config{Latencies: latencies})
	shard := contract.Shard{T: b, Client: cluster.StartProvider(b, "--seed-count", strconv.Itoa(sized(64, 8)))}
	ids := shard.In()
	cluster.ResetRequests()
	var took samples
	took.time(func() { createAll(shard, ids) })

	require.Len(b, cluster.VMs(), len(ids))
	for _, task := range cluster.Tasks() {
		require.Equal(b, "OK", task.ExitStatus, task.UPID)
	}
	shortest := shortestBurst(latencies, len(cluster.Volumes())).Seconds()
	calls, _ := countCalls(cluster)
	report(b, fmt.Sprint(len(ids), "-creates"), figures{
		"s": took.median(), "shortest-s": shortest, "x-shortest": took.median() / shortest, "calls/create": calls / float64(len(ids)),
	})
}
