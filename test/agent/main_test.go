// Package agent tests the built `drover-agent` from outside, with real namespaces and real guests.
package agent

import (
	"os"
	"testing"

	"drover/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }
