// Package doctor induces faults, and has the built programs' doctors name them.
package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/doctor"
	"drover/internal/testenv"
	"drover/test/rig"
)

func TestMain(m *testing.M) {
	// The race detector would add a second to each of a hundred short runs.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // the name is valid
	os.Exit(testenv.Isolate(m))
}

// verdict is what a doctor printed with -o json.
type verdict struct {
	t *testing.T
	doctor.Report
	output string
}

// parse also checks what holds for every report: each fault has a fix, and the exit code tells of a failure.
func parse(t *testing.T, code int, output string) verdict {
	t.Helper()
	v := verdict{t: t, output: output}
	start := strings.Index(output, "{\n")
	require.GreaterOrEqual(t, start, 0, output)
	require.NoError(t, json.NewDecoder(strings.NewReader(output[start:])).Decode(&v.Report), output)
	for _, finding := range v.Findings {
		require.Equal(t, finding.Level == doctor.OK, finding.Fix == "", "%+v", finding)
	}
	require.Equal(t, v.Err() != nil, code != 0, output)
	return v
}

func doctorArgs(t *testing.T, flags []string, more ...string) []string {
	own := []string{"doctor", "-o", "json", "--addr", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0", "--state", t.TempDir() + "/state.db", "--seed-count", "4"}
	return slices.Concat(own, flags, more)
}

func examine(t *testing.T, flags []string, more ...string) verdict {
	t.Helper()
	code, output := rig.Drover(t, doctorArgs(t, flags, more...)...)
	return parse(t, code, output)
}

// has returns the fix of the finding.
func (v verdict) has(level doctor.Level, text string) string {
	v.t.Helper()
	i := slices.IndexFunc(v.Findings, func(f doctor.Finding) bool { return f.Level == level && strings.Contains(f.Message, text) })
	require.GreaterOrEqual(v.t, i, 0, "no %s with %q in %s", level, text, v.output)
	return v.Findings[i].Fix
}

func (v verdict) fails(texts ...string) {
	v.t.Helper()
	for _, text := range texts {
		v.has(doctor.Fail, text)
	}
}

func (v verdict) passes() verdict {
	v.t.Helper()
	require.NoError(v.t, v.Err(), v.output)
	return v
}

func onEachVersion(t *testing.T, test func(t *testing.T, version int)) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("PVE ", version), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}
