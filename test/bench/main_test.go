// Package bench measures the built programs against baselines on the same machine. docs/performance.md has the methods.
//
// Each benchmark repeats its own runs, so it is meant for -benchtime 1x, as make bench gives. With -short it makes
// fewer and smaller runs, which shows only that it works.
package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(ceilingVariable); addr != "" {
		fmt.Fprintln(os.Stderr, serveCeiling(addr))
		os.Exit(1)
	}
	os.Exit(testenv.Isolate(m))
}

// sized picks a size for a full run or for a short one.
func sized[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// samples are repeated readings of one quantity. Times are in seconds.
type samples []float64

func (s *samples) add(value float64) { *s = append(*s, value) }

// time adds how long work takes.
func (s *samples) time(work func()) {
	began := time.Now()
	work()
	s.add(time.Since(began).Seconds())
}

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) p99() float64 { return slices.Sorted(slices.Values(s))[len(s)*99/100] }

// figures are values by their unit.
type figures map[string]float64

// report prints a result line of its own, below the benchmark's name.
func report(b *testing.B, name string, values figures) {
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op") // hides it
		for unit, value := range values {
			b.ReportMetric(value, unit)
		}
	})
}

// memoryMiB reads a size such as VmRSS from one of a process's files in /proc.
func memoryMiB(b *testing.B, pid int, file, key string) float64 {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(content), "\n"+key+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(b, err, "no %s in %s", key, file)
	return kib / 1024
}
