// Command drover-agent makes a Linux host a small cloud of VPCs, subnets and VMs.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/agent/config"
	"drover/internal/agent/services"
	"drover/internal/cli"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == services.HelperCommand {
		if err := services.RunHelper(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	var configPath string
	root := &cobra.Command{
		Use:     "drover-agent",
		Short:   "Make this host a small cloud of VPCs, subnets and VMs",
		Example: "  drover-agent --config /etc/drover/agent.yml\n  drover-agent doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(configPath)
			if err != nil {
				return err
			}
			return serve(cmd.Context(), cfg)
		},
	}
	root.PersistentFlags().StringVar(&configPath, "config", config.DefaultPath, "YAML or JSON configuration file")
	root.AddCommand(newBackupCommand(&configPath), newRestoreCommand(&configPath))
	root.AddCommand(newDoctorCommand(&configPath))
	os.Exit(cli.Run(root))
}
