package cli

import (
	"os"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestChildrenInheritNoOtherCommandsVariables(t *testing.T) {
	root, provider, demo := &cobra.Command{Use: "drover"}, &cobra.Command{Use: "provider"}, &cobra.Command{Use: "demo"}
	root.AddCommand(provider, demo)
	provider.Flags().String("state", "", "")
	demo.Flags().String("guests", "", "")
	t.Setenv("DROVER_PROVIDER_STATE", "real.db")
	t.Setenv("DROVER_DEMO_GUESTS", "qemu")

	dropOthersVariables(demo, root)
	require.Empty(t, os.Getenv("DROVER_PROVIDER_STATE"))
	require.Equal(t, "qemu", os.Getenv("DROVER_DEMO_GUESTS"))
}
