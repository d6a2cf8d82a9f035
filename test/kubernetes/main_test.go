//go:build linux

// Package kubernetes takes real guests through a node's life in a real cluster, with the built provider and agent.
package kubernetes

import (
	"os"
	"testing"
	"time"

	"drover/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

// slow skips a test, under CI too, unless make test-kubernetes runs it.
func slow(t *testing.T) {
	t.Helper()
	if os.Getenv("DROVER_TEST_KUBERNETES") != "1" {
		t.Skip("slow; make test-kubernetes runs it")
	}
	testenv.Root(t)
}

// patience bounds every wait. An emulated kubelet on a busy machine needs more than the rig's.
const patience = 10 * time.Minute

// eventually repeats an attempt until it succeeds.
func eventually(t *testing.T, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(time.Second)
	}
}
