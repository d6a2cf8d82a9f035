package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
)

const smallFleet, largeFleet = 1_000, 100_000

var churn = flag.Duration("churn", 20*time.Second, "how long BenchmarkChurn loads the provider")

// fleetRuns has one reading of each kind for each run of a server.
type fleetRuns struct{ rate, getP99, fullList, emptyDelta, rss samples }

func (r *fleetRuns) measure(s *server) {
	defer s.Kill()
	r.fullList.add(s.timeList(&capacity.ListFilter{}, 5, len(s.ids)))
	r.emptyDelta.add(s.timeList(&capacity.ListFilter{SinceRevision: s.revision}, 101, 0))
	r.rss.add(s.rssMiB())
	var gets samples
	r.rate.add(s.load(sized(3*time.Second, time.Second), func() {
		gets.time(func() {
			_, err := s.Get(s.b.Context(), &capacity.MachineRef{Id: s.ids[len(gets)%len(s.ids)]})
			require.NoError(s.b, err)
		})
		time.Sleep(time.Millisecond)
	}))
	r.getP99.add(gets.p99())
}

func BenchmarkFleet(b *testing.B) {
	var ceiling, large, small fleetRuns
	for range sized(3, 1) {
		ceiling.measure(startCeiling(b))
		large.measure(startFake(b, largeFleet))
		small.measure(startFake(b, smallFleet))
	}
	rate := large.rate.median()
	report(b, "transitions", figures{
		"at-100k/s": rate, "at-1k/s": small.rate.median(), "ceiling/s": ceiling.rate.median(),
		"x-ceiling": rate / ceiling.rate.median(), "x-1k": rate / small.rate.median(),
	})
	compare := func(name string, ours, theirs samples) {
		report(b, name, figures{"ms": 1000 * ours.median(), "ceiling-ms": 1000 * theirs.median(), "x-ceiling": ours.median() / theirs.median()})
	}
	compare("get-p99", large.getP99, ceiling.getP99)
	compare("full-list", large.fullList, ceiling.fullList)
	compare("empty-delta", large.emptyDelta, ceiling.emptyDelta)
	report(b, "rss-at-rest", figures{"at-100k-MiB": large.rss.median(), "at-1k-MiB": small.rss.median()})
}

func BenchmarkChurn(b *testing.B) {
	require.GreaterOrEqual(b, *churn, time.Second, "-churn is too short to sample")
	s := startFake(b, largeFleet)
	var rss, anonymous samples
	rate := s.load(*churn, func() {
		time.Sleep(*churn / 200)
		rss.add(s.rssMiB())
		anonymous.add(memoryMiB(b, s.Pid(), "status", "RssAnon"))
	})
	report(b, "transitions", figures{"at-100k/s": rate, "laps": rate * churn.Seconds() / float64(len(life)*largeFleet)})
	// The first quarter is left out, because a machine has no record until it is first used.
	trend := func(name string, size samples) {
		quarter := len(size) / 4
		second, last := size[quarter:2*quarter].median(), size[3*quarter:].median()
		report(b, name, figures{"second-quarter-MiB": second, "last-quarter-MiB": last, "peak-MiB": slices.Max(size), "x-growth": last / second})
	}
	trend("rss", rss)
	trend("anonymous-rss", anonymous)
}
