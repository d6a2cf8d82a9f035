package ui

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"drover/internal/cli"
)

func TestPlainProgressOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown strings.Builder
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		cmd.SetErr(&shown)
		var done int64
		err := (&Waiter{timeout: time.Hour}).Await(cmd, "image a", func(context.Context) (Progress, error) {
			if done++; done == 15 {
				return Progress{}, cli.Errorf(cli.Unreachable, "gone\x1b")
			}
			return Progress{Finished: done == 25, State: "creating", Done: done << 20, Total: 100 << 20}, nil
		})
		require.NoError(t, err)
		require.Equal(t, `image a: creating, 0% of 100.0 MiB
image a: creating, 10% of 100.0 MiB
image a: unknown (gone\x1b)
image a: creating, 10% of 100.0 MiB
image a: creating, 20% of 100.0 MiB
`, shown.String())
	})
}
