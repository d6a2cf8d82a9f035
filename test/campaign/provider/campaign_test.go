// Package campaign drives random lifecycles through the provider and its Proxmox backend while things go wrong.
// docs/fault-campaign.md has the method.
package campaign

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
	"drover/internal/store"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 3, "how many seeds to run")
	showTrace = flag.Bool("journal", false, "print all that happened in a seed that fails")
)

const stormLength = 4 * time.Minute

func TestCampaign(t *testing.T) {
	totals := &journal{counts: map[string]int{}}
	t.Cleanup(func() {
		var table strings.Builder
		for _, name := range slices.Sorted(maps.Keys(totals.counts)) {
			fmt.Fprintf(&table, "\n%8d  %s", totals.counts[name], name)
		}
		t.Log(table.String())
	})
	for i := range *seedCount {
		seed := *firstSeed + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				r := newRun(t, seed)
				r.storm()
				r.recover()
				r.close()
				totals.add(r.journal)
				if len(r.violations) > 0 && *showTrace {
					t.Log(strings.Join(r.trace, "\n"))
				}
				if len(r.violations) > 0 {
					t.Errorf("%+v\n%s\nagain: go test ./test/campaign/provider -seed %d -seeds 1 -count 20 -failfast -journal",
						r.setup, strings.Join(r.violations, "\n"), seed)
				}
			})
		})
	}
}

// setup is how a seed's cluster and provider are configured.
type setup struct {
	Version, Spares                         int
	PoolToken, FullClone, Reimage, FewVMIDs bool
	Retention                               time.Duration
}

// run is one seed. One goroutine plays the shard, the operator and fate; mishaps then unfold on their own.
type run struct {
	*journal
	setup   setup
	dice    dice
	cluster *sim.Cluster
	guests  *guests
	others  *others
	disk    *disk
	sealer  *store.Sealer

	// process is nil while the provider is down.
	process   *process
	restartAt time.Time
	ledger    map[string]*account
	sequence  int64
	// storming ends when the faults are healed.
	storming context.Context
}

func newRun(t *testing.T, seed uint64) *run {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	r := &run{
		journal: &journal{began: time.Now(), counts: map[string]int{"seeds": 1}},
		dice:    d, disk: &disk{}, sealer: store.NewSealer(), ledger: map[string]*account{},
		setup: setup{
			Version: pick(d, 8, 9), Spares: pick(d, 0, 0, 1, 2), Retention: pick(d, 0, 30*time.Second, 30*time.Second),
			PoolToken: d.chance(0.7), FullClone: d.chance(0.3), Reimage: d.chance(0.3), FewVMIDs: d.chance(0.3),
		},
	}
	r.guests = &guests{journal: r.journal}
	pace := sim.Realistic(1)
	pace.Copy, pace.Boot = 8*time.Second, 5*time.Second
	var err error
	r.cluster, err = sim.Start(sim.Config{
		InProcess: true, Version: r.setup.Version, OldHTTP: r.setup.Version == 8, Latencies: pace, NewGuest: r.guests.add,
	})
	require.NoError(t, err)
	r.others = newOthers(r.cluster, r.journal)
	return r
}

// storm mixes requests with a part of the mishaps, so that some seeds see much of a few kinds.
func (r *run) storm() {
	var calm context.CancelFunc
	r.storming, calm = context.WithTimeout(context.Background(), stormLength)
	defer calm()
	share, rate := pick(r.dice, 0.25, 0.5, 1), pick(r.dice, 0.15, 0.3, 0.6)
	chosen := slices.DeleteFunc(slices.Clone(mishaps), func(mishap) bool { return !r.dice.chance(share) })
	for r.storming.Err() == nil {
		r.pass(r.dice.upTo(5 * time.Second))
		if r.process != nil {
			r.requestAtRandom()
		}
		if r.dice.chance(rate / 3) {
			r.planKill()
		}
		if len(chosen) > 0 && r.dice.chance(rate) {
			r.plan(pick(r.dice, chosen...))
		}
	}
}

// pass lets time go by. It looks at the fleet after each commit, and restarts a provider that was killed.
func (r *run) pass(d time.Duration) {
	over := time.After(d)
	for {
		if r.process == nil && !time.Now().Before(r.restartAt) {
			r.restart()
		}
		if r.process == nil {
			<-over
			return
		}
		select {
		case <-over:
			return
		case <-r.process.alive.Done():
			r.process.Stop()
			r.process = nil
			r.restartAt = time.Now().Add(r.dice.upTo(pick(r.dice, 0, 0, time.Second, 10*time.Second, 2*time.Minute)))
		case <-r.process.committed:
			time.Sleep(time.Nanosecond) // the clock moves only once the provider has shown what it saved
			r.observe()
		}
	}
}

func (r *run) close() {
	if r.process != nil {
		r.process.die()
		r.process.Stop()
	}
	r.guests.excuseAll()
	r.cluster.Close()
	time.Sleep(time.Hour) // for the timers that are left
}

type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(limit) + 1))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
