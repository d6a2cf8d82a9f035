// Package campaign drives random requests through the built agent while things go wrong.
// docs/fault-campaign.md has the method.
package campaign

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 3, "how many seeds to run")
	patience  = flag.Duration("patience", rig.Patience, "how long the agent gets to come to rest")
)

const stepsPerSeed = 40

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// tally counts what happened in all seeds.
type tally struct {
	sync.Mutex
	counts map[string]int
}

func (c *tally) add(event string) {
	c.Lock()
	defer c.Unlock()
	c.counts[event]++
}

// run is one seed.
type run struct {
	*rig.Host
	*rand.Rand
	totals *tally
	trace  []string
	// promised is what the agent has acknowledged, by path.
	promised map[string]*promise
	// harmed says that a fault has come which may rightly fail a creation or a deletion. Kills and reboots may not.
	harmed bool
	// foreign and bare are others' things and the host's network, as they were before the agent ran.
	foreign, bare string
}

func TestCampaign(t *testing.T) {
	totals := &tally{counts: map[string]int{}}
	t.Cleanup(func() {
		for _, event := range slices.Sorted(maps.Keys(totals.counts)) {
			t.Logf("%6d  %s", totals.counts[event], event)
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newRun(t, seed, totals)
			for range stepsPerSeed {
				if r.IntN(6) == 0 {
					r.fault(seed%3 != 0)
				} else {
					r.send(r.nextRequest())
				}
				time.Sleep(r.moment())
			}
			r.giveUpWarmImages()
			r.audit(r.settle())
			r.deleteEverything()
			totals.add("seeds passed")
		})
	}
}

func newRun(t *testing.T, seed uint64, totals *tally) *run {
	testenv.Programs(t, "nft", "qemu-system-x86_64", "qemu-img")
	r := &run{Host: rig.NewHost(t), Rand: rand.New(rand.NewPCG(seed, 0)), totals: totals, promised: map[string]*promise{}}
	require.NoError(t, os.Mkdir(r.Path("data"), 0o700))
	require.NoError(t, syscall.Mount("tmpfs", r.Path("data"), "tmpfs", 0, "size=16m,mode=0700"))
	t.Cleanup(func() {
		r.PowerOff()
		require.NoError(t, syscall.Unmount(r.Path("data"), syscall.MNT_DETACH))
		if t.Failed() {
			t.Log(strings.Join(r.trace, "\n"))
		}
	})
	r.Sh("cd " + r.Path("disks") + "; yes base | head -c 65536 >base.raw; yes own | head -c 65536 >own.raw")
	r.addForeigners()
	r.foreign, r.bare = r.foreigners(), r.hostNetwork()
	r.Config = "dispatcher: {timeout_seconds: 0}\nwatchdog: {interval_seconds: 1}"
	r.Start()
	return r
}

func (r *run) note(event string, details ...any) {
	r.totals.add(event)
	r.trace = append(r.trace, fmt.Sprint(time.Now().Format("15:04:05.000 "), event, " ", details))
}

// moment is from 0.1 to 100 ms, as likely in one decade as in another.
func (r *run) moment() time.Duration { return 100 * time.Microsecond << r.IntN(11) }

func pick[T any](r *run, choices ...T) (choice T) {
	if len(choices) > 0 {
		choice = choices[r.IntN(len(choices))]
	}
	return choice
}
