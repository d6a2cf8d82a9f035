// Command drover turns a team's own hardware into on-demand Kubernetes nodes.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"drover/internal/cli"
	"drover/internal/cli/cloud"
	"drover/internal/cli/machine"
)

func main() {
	root := &cobra.Command{
		Use: "drover", Short: "On-demand Kubernetes nodes from your own hardware",
		Example: "  drover demo --sim\n  drover machine list --state failed\n  drover apply -f topology.yaml\n  source <(drover completion bash)",
	}
	root.AddCommand(newProviderCommand(), newSimCommand(), newDemoCommand(), machine.NewCommand(), newStateCommand(), newConsoleCommand())
	root.AddCommand(newDoctorCommand(), newSetupCommand())
	root.AddCommand(cloud.Commands()...)
	os.Exit(cli.Run(root))
}
