package node

import (
	"context"
	"fmt"
)

var vacantScript = load("vacant")

// Vacant says that a guest runs no pods and cannot come to. With readiness overridden,
// what the guest was meant to run is unknown, so it is never vacant.
func (c Config) Vacant(ctx context.Context, guest Guest) (bool, error) {
	if c.ReadyCommand != "" {
		return false, nil
	}
	verdict, err := vacantScript.output(ctx, guest, "", "vacant", c.BootstrapPath)
	if err != nil {
		return false, fmt.Errorf("look for workloads on guest %s: %w", guest, err)
	}
	return verdict == "vacant", nil
}
