//go:build linux

// Package shipping checks what users install: the packages, the chart, the alerts, the dashboard and the manual.
package shipping

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
	"drover/internal/testenv"
	"drover/test/contract"
)

var checkout, _ = filepath.Abs("../..")

func TestMain(m *testing.M) {
	os.Setenv("PATH", os.Getenv("PATH")+":"+checkout+"/build/tools/bin") // where scripts/tools installs
	os.Exit(testenv.Isolate(m))
}

// run runs a program that must succeed, and returns its standard output.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%v: %s%s", argv, stdout, &stderr)
	return strings.TrimSpace(string(stdout))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// patiently repeats an attempt until it succeeds. Debian under emulation needs more time than the rig gives.
func patiently(t *testing.T, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(15 * time.Minute)
	for err := attempt(); err != nil; err = attempt() {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s: %v", what, err)
		time.Sleep(250 * time.Millisecond)
	}
}

// liveOnce takes a machine through its whole life.
func liveOnce(t *testing.T, provider capacity.CapacityProviderClient) {
	t.Helper()
	shard := contract.Shard{T: t, Client: provider}
	shard.Walk(shard.In(contract.Speculative)[0], contract.Create, contract.Configure, contract.Drain, contract.Delete)
}
