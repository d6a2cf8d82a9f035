package main

import (
	"github.com/spf13/cobra"

	"drover/internal/cli"
	"drover/internal/cli/ui"
	"drover/internal/demo"
)

func newDemoCommand() *cobra.Command {
	var onSimulator bool
	var guests string
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Take one machine through Create, Configure, Drain and Delete",
		Example: "  sudo drover demo\n  drover demo --sim\n  drover demo --sim --guests qemu",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !onSimulator && cmd.Flags().Changed("guests") {
				return cli.Errorf(cli.Usage, "--guests goes with --sim")
			}
			if !onSimulator {
				return demo.OnHost(cmd.Context(), cmd.OutOrStdout())
			}
			if guests != "scripted" && guests != "qemu" {
				return cli.Errorf(cli.Usage, "--guests is %q, and must be scripted or qemu", guests)
			}
			return demo.OnSimulator(cmd.Context(), cmd.OutOrStdout(), guests == "qemu")
		},
	}
	cmd.Flags().BoolVar(&onSimulator, "sim", false, "use the Proxmox simulator, which needs no root, in place of drover-agent")
	cmd.Flags().StringVar(&guests, "guests", "scripted", "what runs in the simulator's VMs: scripted, or qemu for a real Linux guest")
	ui.CompleteWith(cmd, "guests", "scripted", "qemu")
	return cmd
}
