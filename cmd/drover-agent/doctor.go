package main

import (
	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/agent/config"
	agentdoctor "drover/internal/agent/doctor"
	"drover/internal/cli"
	"drover/internal/cli/ui"
	"drover/internal/doctor"
	"drover/internal/tlsconf"
)

func newDoctorCommand(configPath *string) *cobra.Command {
	var identity tlsconf.Files
	var format ui.Format
	cmd := &cobra.Command{
		Use:   "doctor [VM | KIND/NAME]",
		Short: "Check this host, and a VM from its tap to cloud-init, and say how to fix what is wrong",
		Long: `Check this host and all of its resources, or one. A VM is followed from its tap to cloud-init.
For any other, it also says what keeps it from being deleted.
It changes nothing, and exits with 1 if a check fails. Only the resources' checks need the agent to run.`,
		Example: `  drover-agent doctor
  drover-agent doctor web -o json
  drover-agent doctor vpc/vp-shop`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			var target *agentdoctor.Target
			if len(args) > 0 {
				named, err := agentdoctor.ParseTarget(args[0])
				if err != nil {
					return cli.Errorf(cli.Usage, "%w", err)
				}
				target = &named
			}
			var report doctor.Report
			if cfg, err := config.Load(*configPath); report.Passes("config", err, doctor.Command("editor", *configPath)) {
				connect := func() (*host.Client, error) { return ownClient(cfg.API, identity) }
				agentdoctor.Examine(cmd.Context(), cfg, connect, target, &report)
			}
			return report.Print(cmd.OutOrStdout(), format.JSON)
		},
	}
	format.Register(cmd)
	cmd.Flags().StringVar(&identity.Cert, "cert", "", "client certificate, if the agent has api.tls.client_ca")
	cmd.Flags().StringVar(&identity.Key, "key", "", "its private key")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}
