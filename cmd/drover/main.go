// Command drover turns a team's own hardware into on-demand Kubernetes nodes.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"drover/internal/cli"
)

func main() {
	root := &cobra.Command{Use: "drover", Short: "On-demand Kubernetes nodes from your own hardware"}
	root.AddCommand(newProviderCommand(), newSimCommand(), newDemoCommand(), newMachineCommand(), newStateCommand())
	os.Exit(cli.Run(root))
}
